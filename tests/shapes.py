"""The checker for jaxtyping's pytest hook: each call in the two cores must have the shapes that it annotates.

General checkers refuse `Self`, NumPy arrays in place of JAX's, and the placeholders that JAX builds pytrees from.
"""

import functools
import inspect
import typing

from jaxtyping import AbstractArray, jaxtyped


def fits(value, hint):
    if inspect.isclass(hint) and issubclass(hint, AbstractArray):
        return isinstance(value, hint.dtype[typing.Any, hint.dim_str])
    if typing.get_origin(hint) is tuple and isinstance(value, tuple):
        return all(map(fits, value, typing.get_args(hint)))
    if typing.get_origin(hint) is typing.Union:
        return not getattr(value, "ndim", 0) or fits(value, typing.get_args(hint)[0])
    if hasattr(hint, "_fields") and isinstance(value, hint):
        with jaxtyped("context"):
            return all(map(fits, value, hint.__annotations__.values()))
    return True


def check(function):
    signature, hints = inspect.signature(function), function.__annotations__

    @functools.wraps(function)
    def checked(*arguments, **keywords):
        given = signature.bind(*arguments, **keywords).arguments
        result = function(*arguments, **keywords)
        for name, value in (given | {"return": result}).items():
            if not fits(value, hints.get(name)):
                raise TypeError(f"{name} is not {hints[name]}")
        return result

    return function if function.__name__ == "__init__" else checked
