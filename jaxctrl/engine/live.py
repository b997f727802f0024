"""The scheduler as a server needs it. No request starves another, and one request's error stays its own."""

import collections
import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import NamedTuple

from jaxctrl.engine import echo
from jaxctrl.engine.batch import Batch
from jaxctrl.engine.choosing import Choosing
from jaxctrl.engine.fairness import TimeShares, Turns
from jaxctrl.engine.samples import Piece, Token
from jaxctrl.engine.scheduler import Scheduler
from jaxctrl.engine.waiting import Waiting
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.request import Request
from jaxctrl.runtime.memo import Result

_SHARE_OF_FREE_MEMORY = 0.75
_OPEN_SHARE = 2 / 3
"""The rest of a batch's slots is kept for requests that have no sample running."""

_STEPS_OF_A_PAUSE = 3
"""While streams run, prompts are read for about as long as so many of their steps take, and then they step."""


class _Errand(NamedTuple):
    ticket: int
    work: Future[Callable[[], list[Piece] | None]]


class LiveScheduler(Scheduler):
    """Does slow work on other threads. Any thread may call `prepare`, `choose` and `echo`, and one calls the rest.

    Attributes:
        failures: The requests that steps have dropped, each with its error. The caller empties it.
    """

    def __init__(self, planner: Planner, most_batches: int, threads: int, prefix_bytes: int) -> None:
        self._pool = ThreadPoolExecutor(threads)
        super().__init__(planner, wants_scores=False, background=self._pool, prefix_bytes=prefix_bytes)
        self.failures: dict[int, BaseException] = {}
        self._most_batches = most_batches
        self._errands: list[_Errand] = []
        self._turns = Turns()
        self._shares = TimeShares[Batch]()
        self._step_seconds = 0.0

    def prepare(self, request: Request) -> Waiting:
        """Builds a request's tables and compiles its prompt's pass."""
        return self._waiting(next(self._tickets), request, range(request.spec.samples))

    def choose(self, request: Request, is_dropped: threading.Event) -> list[Piece]:
        """Answers a request with `choices`, which needs no slot. It raises `CancelledError` once it `is_dropped`."""
        choosing = Choosing(request, range(request.spec.samples))
        return self._chosen(next(self._tickets), choosing, functools.partial(self._turn, is_dropped))

    def echo(self, request: Request, is_dropped: threading.Event) -> list[Token]:
        """Returns the tokens of a request's prompt, with their log-probabilities."""
        with self._turn(is_dropped):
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

    @contextlib.contextmanager
    def _turn(self, is_dropped: threading.Event) -> Iterator[None]:
        with self._turns.taken():
            if is_dropped.is_set():
                raise CancelledError
            yield

    def _most_rows(self) -> int:
        return round(super()._most_rows() / _OPEN_SHARE)

    def _advance_batches(self) -> list[Piece]:
        """Admits samples to every batch, and steps the one whose requests have had the least time."""
        self._admit_fairly()
        running = [batch for batch in self._batches.values() if batch.running]
        if not running:
            return []
        batch = self._shares.next(running)
        requests = len({row.ticket for row in batch.running})
        pieces = []
        began = time.perf_counter()
        with self._failing_alone(batch):
            pieces = self._stepped(batch)
        self._step_seconds = time.perf_counter() - began
        self._shares.charge(batch, self._step_seconds / requests)
        return pieces

    def _admit_fairly(self) -> None:
        """Reads prompts and fills slots until the pause is over. A request with less to read or run comes first."""
        is_brief = bool(self.rows)
        deadline = time.perf_counter() + _STEPS_OF_A_PAUSE * self._step_seconds
        while self._is_below_batch_size():
            running = collections.Counter(row.ticket for row in self.rows)
            candidates = [(batch, waiting) for batch in self._batches.values() for waiting in batch.waiting]
            candidates.sort(key=lambda pair: (running[pair[1].ticket], pair[1].priority))
            if not any(self._admitted(batch, waiting, running, is_brief) for batch, waiting in candidates):
                return
            if time.perf_counter() >= deadline:
                return

    def _admitted(self, batch: Batch, waiting: Waiting, running: collections.Counter[int], is_brief: bool) -> bool:
        """Reads a chunk of a request's prompt, or gives it a slot. Returns whether it could."""
        others = sum(other.working_bytes for other in self._batches.values() if other is not batch)
        limit = _SHARE_OF_FREE_MEMORY * (self._memory_limit - others)
        open_slots = round(_OPEN_SHARE * batch.most_slots(limit)) - len(batch.running)
        if running[waiting.ticket] and open_slots <= 0:
            return False
        samples = sum(len(each.samples) for each in batch.waiting)
        newcomers = sum(not running[each.ticket] for each in batch.waiting)
        with self._failing_alone(batch):
            if not batch.has_free_slot(limit, demand=min(samples, max(open_slots, newcomers))):
                return False
            if waiting.first_row is None:
                self._read_on(batch, waiting, is_brief)
            else:
                batch.insert(waiting)
        return True

    @contextlib.contextmanager
    def _failing_alone(self, batch: Batch) -> Iterator[None]:
        tickets = batch.tickets
        try:
            yield
        except Exception as error:  # The other batches go on.
            self.failures |= dict.fromkeys(tickets, error)
            self._batches = {key: other for key, other in self._batches.items() if other is not batch}
