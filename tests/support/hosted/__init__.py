"""A loopback stand-in for the hosted services, which really trains."""
