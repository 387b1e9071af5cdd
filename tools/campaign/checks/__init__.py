"""What is found out before a GPU is paid for: on the login node, and then inside the real runtimes."""
