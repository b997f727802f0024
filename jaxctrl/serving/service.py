"""The thread that steps the engine, and the jobs that handlers give it."""

import asyncio
import queue
import threading
from collections.abc import Callable

from jaxctrl.engine.live import LiveScheduler
from jaxctrl.engine.samples import Piece
from jaxctrl.engine.waiting import Waiting
from jaxctrl.errors import JaxctrlError
from jaxctrl.serving.limits import RefusalError
from jaxctrl.serving.metrics import Metrics

_SECONDS_BETWEEN_LOOKS = 0.002
"""While all that is left is being compiled."""


class Job:
    """The samples of one HTTP request. Their pieces arrive in `events`, a step's at a time; or else an error."""

    def __init__(self, prepared: list[Waiting]) -> None:
        self.prepared = prepared
        self.events = asyncio.Queue[list[Piece] | BaseException]()
        self.tickets = [each.ticket for each in prepared]
        self._loop = asyncio.get_running_loop()

    def tell(self, event: list[Piece] | BaseException) -> None:
        """Passes an event to the request's handler, from any thread."""
        self._loop.call_soon_threadsafe(self.events.put_nowait, event)


class Service:
    """Steps the engine on a thread. Any thread may call its methods, which take effect between two steps."""

    def __init__(self, engine: LiveScheduler, metrics: Metrics) -> None:
        self.engine = engine
        self._metrics = metrics
        self._jobs: dict[int, Job] = {}
        self._inbox = queue.SimpleQueue[Callable[[], None] | None]()
        self._thread = threading.Thread(target=self._run, name="jaxctrl-engine", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        """Whether the engine's thread runs."""
        return self._thread.is_alive()

    def start(self, job: Job) -> None:
        """Lines up a job's samples."""
        self._inbox.put(lambda: self._start(job))

    def stop_sample(self, piece: Piece) -> None:
        """Drops the sample that a piece is of."""
        self._inbox.put(lambda: self.engine.cancel(piece.request, piece.sample_index))

    def end(self, job: Job) -> None:
        """Frees whatever a job still holds."""
        self._inbox.put(lambda: self._end(job))

    def close(self) -> None:
        """Ends the engine's thread, and waits for it."""
        self._inbox.put(None)
        self._thread.join()

    def _start(self, job: Job) -> None:
        prepared = job.prepared
        job.prepared = []
        if not self.engine.has_room_for(prepared):
            job.tell(RefusalError("Too many kinds of request are running. Try again shortly.", status=429))
            return
        self._jobs |= dict.fromkeys(job.tickets, job)
        try:
            for waiting in prepared:
                self.engine.add(waiting)
        except (JaxctrlError, MemoryError, RuntimeError) as error:
            job.tell(error)

    def _end(self, job: Job) -> None:
        for ticket in job.tickets:
            self._jobs.pop(ticket, None)
            self.engine.cancel(ticket)

    def _run(self) -> None:
        while self._read_inbox():
            due: dict[Job, list[Piece]] = {}
            for piece in self.engine.step():
                if job := self._jobs.get(piece.request):
                    due.setdefault(job, []).append(piece)
            for job, pieces in due.items():
                job.tell(pieces)
            while self.engine.failures:
                ticket, error = self.engine.failures.popitem()
                if job := self._jobs.get(ticket):
                    job.tell(error)
            self._metrics.running.set(len(self.engine.rows))
            self._metrics.waiting.set(self.engine.waiting_rows)
            self._metrics.prefixes.set(self.engine.prefixes.size)

    def _read_inbox(self) -> bool:
        """Waits only if no sample runs. Returns whether to go on."""
        patience = 0 if self.engine.rows else _SECONDS_BETWEEN_LOOKS if self.engine.is_busy else None
        try:
            while order := self._inbox.get(timeout=patience):
                order()
                patience = 0
        except queue.Empty:
            return True
        return False
