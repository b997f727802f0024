"""Tests a user's model, attribute or method against its contract."""
