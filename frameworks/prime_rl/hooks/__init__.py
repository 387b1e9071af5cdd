"""Code that runs inside Prime-RL's runtime."""
