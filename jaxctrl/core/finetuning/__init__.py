"""Steps that train an adapter. Each is pure: wrap it in `jax.jit`."""
