"""The decoding step and its state, sampler, constraints and particles."""
