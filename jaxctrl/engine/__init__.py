"""Requests, the engine that runs them, and their samples."""
