"""What differs between XLA's CPU backend and an accelerator's."""

import jax


def on_cpu() -> bool:
    """Tells whether the CPU's layouts apply. It is read when a model is made, and when it is traced."""
    return jax.default_backend() == "cpu"
