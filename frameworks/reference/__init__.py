"""A short PyTorch implementation of the recipe, for one CPU or one GPU."""
