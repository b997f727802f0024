"""Whole jobs on text. Each command is one call into this package."""
