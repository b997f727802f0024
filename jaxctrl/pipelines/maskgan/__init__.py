"""MaskGAN on text: training a run, and using it."""
