"""Two ways for a server's requests to share the device."""

import contextlib
import itertools
import threading
from collections.abc import Hashable, Iterator, Sequence
from typing import Generic, TypeVar

Worker = TypeVar("Worker", bound=Hashable)


class TimeShares(Generic[Worker]):
    """Gives workers equal time, so that one with slow steps takes fewer of them."""

    def __init__(self) -> None:
        self._seconds: dict[Worker, float] = {}

    def next(self, ready: Sequence[Worker]) -> Worker:
        """Returns the one that has had least. A newcomer starts level with that one."""
        least = min((self._seconds[worker] for worker in ready if worker in self._seconds), default=0.0)
        self._seconds = {worker: self._seconds.get(worker, least) - least for worker in ready}
        return min(reversed(ready), key=self._seconds.__getitem__)

    def charge(self, worker: Worker, seconds: float) -> None:
        """Counts the time of a step."""
        self._seconds[worker] += seconds


class Turns:
    """A lock that threads get in the order in which they asked. A plain one lets its holder take it straight back."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._numbers = itertools.count()
        self._serving = 0

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Waits for a turn."""
        with self._changed:
            number = next(self._numbers)
            self._changed.wait_for(lambda: self._serving == number)
        try:
            yield
        finally:
            with self._changed:
                self._serving += 1
                self._changed.notify_all()
