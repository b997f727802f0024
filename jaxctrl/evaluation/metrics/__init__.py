"""Diversity, perplexity and intervals, for steering and for MaskGAN."""
