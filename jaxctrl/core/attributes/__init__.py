"""What to steer towards."""
