"""The one decoding loop, and its sampler."""
