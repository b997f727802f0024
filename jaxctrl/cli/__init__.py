"""The commands. They import JAX only once they run, so that `--help` is quick."""
