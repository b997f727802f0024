"""Results that are costly to find and small to keep."""

import collections
import dataclasses
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Value = TypeVar("Value")


@dataclasses.dataclass
class _Cell:
    value: Any = None
    lock: Any = dataclasses.field(default_factory=threading.RLock)


class Remembered:
    """Keeps the values that were most recently asked for, by keys that the caller makes.

    Threads that ask for the same key wait for one of them to make it.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._cells = collections.OrderedDict[Hashable, _Cell]()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            self._cells[key] = cell = self._cells.pop(key, None) or _Cell()
            if len(self._cells) > self._most:
                self._cells.popitem(last=False)
        with cell.lock:
            if cell.value is None:
                cell.value = make()
            return cell.value
