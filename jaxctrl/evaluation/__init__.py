"""Judges, protocols and A/B sheets."""
