"""Patterns, JSON schemas and choices: the forms that a whole continuation takes."""
