"""Prompts and options become samples."""
