"""Slime (THUDM/slime)."""
