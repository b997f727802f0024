"""The scheduler as a server needs it: nothing slow happens inside a step, and one request's error stays its own."""

import functools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from jaxctrl.engine import echo
from jaxctrl.engine.batch import Batch
from jaxctrl.engine.choosing import Choosing
from jaxctrl.engine.samples import Piece, Token
from jaxctrl.engine.scheduler import Scheduler
from jaxctrl.engine.waiting import Waiting
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.request import Request
from jaxctrl.runtime.memo import Result


class _Errand(NamedTuple):
    ticket: int
    work: Future[Callable[[], list[Piece] | None]]


class LiveScheduler(Scheduler):
    """Does slow work on other threads. Any thread may call `prepare`, `choose` and `echo`, and one calls the rest.

    Attributes:
        failures: The requests that steps have dropped, each with its error. The caller empties it.
    """

    def __init__(self, planner: Planner, most_batches: int, threads: int) -> None:
        self._pool = ThreadPoolExecutor(threads)
        super().__init__(planner, wants_scores=False, most_batches=most_batches, background=self._pool)
        self.failures: dict[int, BaseException] = {}
        self._errands: list[_Errand] = []
        self._reading = threading.Lock()

    def prepare(self, request: Request) -> Waiting:
        """Builds a request's tables and compiles its prompt's pass."""
        return self._waiting(next(self._tickets), request, range(request.spec.samples))

    def choose(self, request: Request) -> list[Piece]:
        """Answers a request with `choices`, which needs no slot."""
        with self._reading:
            return self._chosen(next(self._tickets), Choosing(request, range(request.spec.samples)))

    def echo(self, request: Request) -> list[Token]:
        """Returns the tokens of a request's prompt, with their log-probabilities."""
        with self._reading:
            return echo.prompt_tokens(request, self._on_devices(request.spec.pretrained))

    def has_room_for(self, prepared: list[Waiting]) -> bool:
        """Tells whether these requests keep the number of batches within the limit."""
        kinds = {*self._batches, *(waiting.key for waiting in prepared)}
        return len(kinds) <= max(self._most_batches, len(self._batches))

    def step(self) -> list[Piece]:
        pieces = super().step()
        for errand in [errand for errand in self._errands if errand.work.done()]:
            self._errands.remove(errand)
            if error := errand.work.exception():
                self.failures[errand.ticket] = error
            else:
                finish = errand.work.result()
                pieces += finish() or []
        for ticket in self.failures:
            self.cancel(ticket)
        return pieces

    def cancel(self, ticket: int, sample_index: int | None = None) -> None:
        super().cancel(ticket, sample_index)
        if sample_index is None:
            self._errands = [errand for errand in self._errands if errand.ticket != ticket]

    @property
    def is_busy(self) -> bool:
        return super().is_busy or bool(self._errands)

    def _waiting(self, ticket: int, request: Request, samples: Iterable[int]) -> Waiting:
        waiting = super()._waiting(ticket, request, samples)
        for program in waiting.programs:
            program.compile()
        return waiting

    def _defer(
        self, ticket: int, work: Callable[[], Result], then: Callable[[Result], list[Piece] | None]
    ) -> list[Piece]:
        self._errands.append(_Errand(ticket, self._pool.submit(lambda: functools.partial(then, work()))))
        return []

    def _advance(self, batch: Batch) -> list[Piece]:
        tickets = [waiting.ticket for waiting in batch.waiting] + [row.ticket for row in batch.running]
        try:
            return super()._advance(batch)
        except Exception as error:  # The other batches go on.
            self.failures |= dict.fromkeys(tickets, error)
            self._batches = {key: other for key, other in self._batches.items() if other is not batch}
            return []
