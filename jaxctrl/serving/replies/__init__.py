"""Answers in the protocol's JSON, whole or as events."""
