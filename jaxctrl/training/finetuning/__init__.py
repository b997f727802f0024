"""Trains a low-rank adapter, on labelled text or on a reward."""
