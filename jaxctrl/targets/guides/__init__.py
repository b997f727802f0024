"""Classifiers that rate every next token at once."""
