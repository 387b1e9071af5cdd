"""Tinker, by Thinking Machines Lab."""
