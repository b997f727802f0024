"""Devices, compiled code and the warm start."""
