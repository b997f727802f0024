"""Keeps results that are costly to find, by keys that cannot be mistaken for each other."""

import numbers
import threading
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import TypeVar, cast

import cachetools

Result = TypeVar("Result")


class Memo:
    """A bounded cache. Threads that ask for the same key wait for one of them to make its value."""

    def __init__(self, size: int) -> None:
        self._cache = cachetools.LRUCache[Hashable, object](size)
        remembering = cachetools.cached(self._cache, key=lambda key, make: key, condition=threading.Condition())
        self._get = remembering(lambda key, make: make())

    def get(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """Returns the value for a key, and calls `make` if there is none."""
        return self._get(key, make)

    def clear(self) -> None:
        """Forgets every value."""
        self._get.cache_clear()


class ByIdentity:
    """A key that equals only keys of the same object. It holds the object, so that no other can take its address."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByIdentity) and other.value is self.value


def key_of(value: object) -> Hashable:
    """Makes a key of an option's value: plain data by its content, and any other object by its identity."""
    if isinstance(value, str | numbers.Number | Path | None):
        return cast(Hashable, (type(value), value))
    if isinstance(value, Mapping):
        return dict, tuple((key_of(name), key_of(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return type(value), tuple(map(key_of, value))
    return ByIdentity(value)
