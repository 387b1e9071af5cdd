"""Recipes, layouts and sites: strict models and their loader."""
