"""Compiles the real programs for an H100, on a machine that has none, and counts what they would do."""
