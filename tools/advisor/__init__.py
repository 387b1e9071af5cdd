"""Memory, time and cost of a run, before it is launched."""
