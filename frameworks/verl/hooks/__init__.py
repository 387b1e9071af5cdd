"""What verl loads through its own extension points, and the check of its config."""
