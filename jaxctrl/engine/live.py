"""The engine as a server needs it: nothing slow happens inside a step, and one request's error stays its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from jaxctrl.engine import echo
from jaxctrl.engine.batch import Batch, Waiting
from jaxctrl.engine.choosing import Choosing
from jaxctrl.engine.engine import Engine
from jaxctrl.engine.samples import Piece, Token
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.spec import Request


class _Errand(NamedTuple):
    ticket: int
    result: Future[Any]
    then: Callable[[Any], list[Piece] | None]


class LiveEngine(Engine):
    """Any thread may call `prepare`, `choose` and `echo`. One thread calls all the rest.

    Attributes:
        failures: The requests that steps have dropped, each with its error. The caller empties it.
    """

    def __init__(self, planner: Planner, most_batches: int, threads: int) -> None:
        self._begin(planner, streams=True, expected=0)
        self._most_batches = most_batches
        self._background = ThreadPoolExecutor(threads)
        self._errands: list[_Errand] = []
        self._reading = threading.Lock()
        self.failures: dict[int, BaseException] = {}

    def prepare(self, request: Request) -> Waiting:
        """Builds its tables and compiles its prompt's pass."""
        return self._waiting(next(self._tickets), request, range(request.samples))

    def choose(self, request: Request) -> list[Piece]:
        """Answers a request with `choices`, which needs no slot."""
        with self._reading:
            return self._chosen(next(self._tickets), Choosing(request), range(request.samples))

    def echo(self, request: Request) -> list[Token]:
        with self._reading:
            return echo.prompt_tokens(request, self._placed(request.config.pretrained, False))

    def has_room_for(self, prepared: list[Waiting]) -> bool:
        return len({*self._batches, *(each.key for each in prepared)}) <= max(self._most_batches, len(self._batches))

    def add(self, prepared: Waiting) -> None:
        self._line_up(prepared)

    def step(self) -> list[Piece]:
        pieces = super().step()
        for errand in [each for each in self._errands if each.result.done()]:
            self._errands.remove(errand)
            if error := errand.result.exception():
                self.failures[errand.ticket] = error
            else:
                pieces += errand.then(errand.result.result()) or []
        for ticket in self.failures:
            self.cancel(ticket)
        return pieces

    def cancel(self, request: int, sample_index: int | None = None) -> None:
        super().cancel(request, sample_index)
        if sample_index is None:
            self._errands = [each for each in self._errands if each.ticket != request]

    @property
    def is_busy(self) -> bool:
        return super().is_busy or bool(self._errands)

    def _waiting(self, ticket: int, request: Request, samples: range) -> Waiting:
        waiting = super()._waiting(ticket, request, samples)
        waiting.prefill.compile()
        return waiting

    def _later(self, ticket: int, work: Callable[[], Any], then: Callable[[Any], list[Piece] | None]) -> list[Piece]:
        assert self._background is not None
        self._errands.append(_Errand(ticket, self._background.submit(work), then))
        return []

    def _advance(self, batch: Batch) -> list[Piece]:
        tickets = [each.ticket for each in batch.waiting] + [row.ticket for row in batch.running]
        try:
            return super()._advance(batch)
        except Exception as error:  # The other batches go on.
            self.failures |= dict.fromkeys(tickets, error)
            self._batches = {key: each for key, each in self._batches.items() if each is not batch}
            return []
