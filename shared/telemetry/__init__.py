"""Capture of the servers' metrics, and windows over what was captured."""
