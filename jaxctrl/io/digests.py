"""Hashes of content, by which stored results are reused: of data, and of a user's objects with their code."""

import functools
import hashlib
import inspect
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_DEEPEST = 40


def digest(*values: Any) -> str:
    """Follows a function or a class into its code, its closure and the globals that it names.

    What an installed library defines counts by its name, and the data that its objects hold by content.
    """
    total = hashlib.sha256()
    for part in _parts(values, {}, 0):
        total.update(len(part).to_bytes(8) + part)
    return total.hexdigest()[:16]


def _parts(value: Any, seen: dict[int, Any], depth: int) -> Iterator[bytes]:
    if isinstance(value, str | bytes | int | float | complex | None):
        yield ascii(value).encode()
    elif hasattr(value, "shape") and hasattr(value, "dtype") and not inspect.isclass(value):
        array = _as_array(value)
        yield from (f"{array.dtype}{array.shape}".encode(), array.tobytes())
    elif id(value) not in seen and depth < _DEEPEST:
        is_plain = isinstance(value, tuple | frozenset)
        seen.update({} if is_plain else {id(value): value})
        for child in _children(value):
            yield from _parts(child, seen, depth + 1)
        yield b")"


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(value))
    return np.asarray(value.detach().cpu().float() if hasattr(value, "detach") else value)


def _children(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if inspect.isclass(value):
        own = [base for base in value.__mro__ if _is_users(base)]
        members = {name: part for base in own[::-1] for name, part in vars(base).items() if not name.startswith("_abc")}
        return [
            value.__name__,
            {name: part for name, part in members.items() if name[:2] != "__" or name == "__call__"},
        ]
    if inspect.isfunction(value):
        return _of_function(value)
    if inspect.ismodule(value):
        return [value.__name__]
    if inspect.isroutine(value):
        owner = getattr(value, "__self__", None)
        return [value.__name__, owner]
    text = repr(value) if not hasattr(value, "__dict__") and " at 0x" not in repr(value) else None
    return [type(value), text, getattr(value, "__dict__", None)]


def _of_function(function: Any) -> list[Any]:
    cells = list(inspect.getclosurevars(function).nonlocals.values())
    if not _is_users(function):
        return [function.__qualname__, cells]
    names = sorted(set(_names(function.__code__)))
    named = [function.__globals__[name] for name in names if name in function.__globals__]
    modules = [each for each in (*named, *cells) if inspect.ismodule(each) and _is_users(each)]
    of_modules = [vars(module).get(name) for module in modules for name in names]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, named, of_modules]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _names(inner)


def _is_users(value: Any) -> bool:
    module = value if inspect.ismodule(value) else inspect.getmodule(value)
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return file is not None and module.__name__.partition(".")[0] != "jaxctrl" and not file.startswith(_INSTALLED)
