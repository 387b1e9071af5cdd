"""One adapter per training framework."""
