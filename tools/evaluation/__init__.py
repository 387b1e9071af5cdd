"""The offline benchmark."""
