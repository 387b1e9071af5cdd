"""A small server for any Hugging Face causal LM, speaking the part of vLLM's API that we use."""
