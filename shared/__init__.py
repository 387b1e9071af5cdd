"""What every framework has in common. Nothing here knows a framework by name."""
