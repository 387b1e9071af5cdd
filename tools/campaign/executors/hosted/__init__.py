"""On a hosted service. Its stages share one session, which the command itself holds."""
