"""Inference servers: how to launch them and how to talk to them."""
