"""Controlled text generation in JAX.

The public surface is the names in `__init__.pyi` and in `maskgan/__init__.pyi`. Each loads on first use.
"""

import time as _time

import lazy_loader

_IMPORTED_AT = _time.time_ns()
"""A source file that has changed since then may not be the code that runs."""

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
