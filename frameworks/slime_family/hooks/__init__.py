"""Runs inside Miles or Slime. It imports only the standard library and the framework."""
