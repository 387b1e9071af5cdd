"""Hugging Face causal LMs in PyTorch: loading, scoring and sampling."""
