"""Results that are costly to find and small to keep."""

import collections
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


class Remembered:
    """Keeps the values that were most recently asked for, by keys that the caller makes."""

    def __init__(self, most: int) -> None:
        self._most, self._values = most, collections.OrderedDict[Hashable, Any]()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        value = self._values.pop(key, None)
        self._values[key] = value = make() if value is None else value
        if len(self._values) > self._most:
            self._values.popitem(last=False)
        return value
