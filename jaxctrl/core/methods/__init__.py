"""How to steer: one file for each method."""
