"""The plan, and the supervisor that carries it out."""
