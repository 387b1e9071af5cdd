"""Fireworks, serverless or on dedicated GPUs."""
