"""NeMo-RL: asynchronous GRPO with its distillation advantage, on a Ray cluster of whole nodes."""
