"""What Slime and Miles, which grew out of it, have in common."""
