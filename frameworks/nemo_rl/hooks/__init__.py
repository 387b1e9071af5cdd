"""Code that runs inside NeMo-RL's runtime."""
