"""Adapters for hosted training services."""
