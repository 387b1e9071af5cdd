"""What the adapters of cluster frameworks share. They import this, and never each other."""
