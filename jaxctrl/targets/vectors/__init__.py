"""Instructions that are distilled into a vector for each layer."""
