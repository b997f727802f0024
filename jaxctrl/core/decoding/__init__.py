"""The decoding loop, its sampler, constraints and particles."""
