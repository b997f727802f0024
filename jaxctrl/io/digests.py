"""Hashes of content, by which stored results are reused: of data, and of a user's objects with their code."""

import functools
import hashlib
import inspect
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_DEEPEST = 40

_PART = 16


class Digest(str):
    """A hash in two parts. Files of earlier releases hold the first alone, so that part never changes.

    Whatever a hash has come to cover since goes into its last sixteen characters.
    """

    @property
    def first_part(self) -> str:
        """What earlier releases stored."""
        return self[:-_PART]

    @property
    def short(self) -> str:
        """Sixteen characters that stand for all of it, as in a file's name."""
        return _hashed([self.encode()])

    def matches(self, stored: object) -> bool:
        """Tells whether a stored hash, of any release, is of the same content."""
        return isinstance(stored, str) and len(stored) >= _PART and self.startswith(stored)

    def extended(self, *values: object) -> "Digest":
        """Returns a hash that also covers these values."""
        return Digest(self.first_part + digest(self[-_PART:], values).short)


def digest(*values: object) -> Digest:
    """Hashes values by content. It follows a function or a class into its code, its closure and its globals.

    What an installed library defines counts by its name, and the data that its objects hold by content.
    """
    walk = _Walk()
    first_part = _hashed(walk.parts(values, 0))
    deep = [_hashed(walk.parts(value, 0)) for value in walk.too_deep]  # The list grows as it is walked.
    return Digest(first_part + _hashed([ascii((walk.notes, deep)).encode()]))


def _hashed(parts: Iterable[bytes]) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(len(part).to_bytes(8) + part)
    return total.hexdigest()[:_PART]


class _Walk:
    """Yields what the first part of a hash covers. `notes` has the rest, each with its place among those parts."""

    def __init__(self) -> None:
        self.notes: list[tuple[int, int | str]] = []
        self.too_deep: list[object] = []
        self._place = 0
        # Holding each object keeps another from taking its address.
        self._seen: dict[int, tuple[int, object]] = {}

    def parts(self, value: object, depth: int) -> Iterator[bytes]:
        self._place += 1
        if isinstance(value, Digest):
            self.notes.append((self._place, value[-_PART:]))
            yield ascii(value.first_part).encode()
        elif isinstance(value, str | bytes | int | float | complex | None):
            yield ascii(value).encode()
        elif hasattr(value, "shape") and hasattr(value, "dtype") and not inspect.isclass(value):
            array = _as_array(value)
            yield f"{array.dtype}{array.shape}".encode()
            yield array.tobytes()
        elif id(value) in self._seen:
            self.notes.append((self._place, self._seen[id(value)][0]))
        elif depth >= _DEEPEST:
            self.notes.append((self._place, "deep"))
            self.too_deep.append(value)
        else:
            if not isinstance(value, tuple | frozenset):
                self._seen[id(value)] = (self._place, value)
            for child in _children(value):
                yield from self.parts(child, depth + 1)
            yield b")"


def _as_array(value: object) -> np.ndarray:
    import jax  # The commands hash settings before they need it.

    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return np.asarray(jax.random.key_data(value))
    return np.asarray(value.detach().cpu().float() if hasattr(value, "detach") else value)


def _children(value: object) -> list[object]:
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
        return [value.__name__, _members(value)]
    if inspect.isfunction(value):
        return _of_function(value)
    if inspect.ismodule(value):
        return [value.__name__]
    if inspect.isroutine(value):
        owner = getattr(value, "__self__", None)
        return [value.__name__, owner]
    text = repr(value) if not hasattr(value, "__dict__") and " at 0x" not in repr(value) else None
    return [type(value), text, getattr(value, "__dict__", None)]


def _members(cls: type) -> dict[str, object]:
    """Returns what the user's own classes among these define, less Python's bookkeeping."""
    bases = [base for base in reversed(cls.__mro__) if _is_users(base)]
    members = {name: member for base in bases for name, member in vars(base).items()}
    return {
        name: member for name, member in members.items() if name == "__call__" or not name.startswith(("__", "_abc"))
    }


def _of_function(function: types.FunctionType) -> list[object]:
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


def _is_users(value: object) -> bool:
    module = value if inspect.ismodule(value) else inspect.getmodule(value)
    if module is None or module.__name__ == "__main__":
        return True
    file = getattr(module, "__file__", None)
    return file is not None and module.__name__.partition(".")[0] != "jaxctrl" and not file.startswith(_INSTALLED)
