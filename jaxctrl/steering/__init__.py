"""Steering methods, and the one decoding loop that runs them."""
