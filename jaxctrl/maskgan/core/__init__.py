"""MaskGAN's masks, networks, objectives and steps. All are pure."""
