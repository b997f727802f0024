"""The field's benchmarks of control, each under its own protocol."""
