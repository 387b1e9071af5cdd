"""The tiny base model and teachers that the `mini` recipe trains for itself."""
