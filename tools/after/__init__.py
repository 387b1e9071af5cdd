"""What is done with a run once it exists: read it, list it, pack it, clean it and export it."""
