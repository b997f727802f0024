"""Slots for the requests that share compiled code. A sample that ends frees its slot for the next."""

import collections
from concurrent.futures import Executor, Future, wait

import jax
import numpy as np

from jaxctrl.core import platform
from jaxctrl.core.decoding.step import Step
from jaxctrl.engine import programs
from jaxctrl.engine.fitting import Fitter, Size
from jaxctrl.engine.programs import Slots
from jaxctrl.engine.rows import Row
from jaxctrl.engine.waiting import Waiting
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Traced

_SECONDS_IF_COMPILED = 0.03


class Batch:
    """Runs the requests that are like `first`. The other arguments are the scheduler's."""

    def __init__(
        self, first: Waiting, *, batch_size: int | None, most_rows: int, expected: int, background: Executor | None
    ) -> None:
        self.waiting = collections.deque[Waiting]()
        self._model, self._mesh = first.model
        self._particles = first.request.spec.particles
        self._common = devices.placed(first.common, self._mesh)
        self._fitter = Fitter(first, self._common, batch_size, most_rows)
        self._expected = expected
        self._background = background

        self._size: Size | None = None
        self._growing: Future[Size | None] | None = None
        self._slots: Slots | None = None
        self._rows: list[Row | None] = []
        self._unread = collections.deque[tuple[Step, list[Row | None]]]()

    @property
    def has_slots(self) -> bool:
        """Whether it has been given a size."""
        return self._size is not None

    @property
    def working_bytes(self) -> int:
        """The memory that a step takes."""
        return self._size.working_bytes if self._size else 0

    @property
    def running(self) -> list[Row]:
        """The samples that have a slot."""
        return [row for row in self._rows if row]

    @property
    def tickets(self) -> set[int]:
        """The requests that wait or run."""
        return {each.ticket for each in self.waiting} | {row.ticket for row in self.running}

    def most_slots(self, limit: float) -> int:
        """Returns how many slots it could have in so many bytes."""
        return max(self._fitter.most_slots(limit), len(self._rows))

    def has_free_slot(self, limit: float, demand: int) -> bool:
        """Tells whether it has one. If not, it grows for `demand` more samples, within so many bytes."""
        return None in self._rows or self._grow(limit, demand)

    def insert(self, waiting: Waiting) -> None:
        """Gives a free slot to the next sample of a request whose prompt has been read."""
        request = waiting.request
        sample_index = waiting.samples.popleft()
        slot = self._rows.index(None)
        slots = len(self._rows)
        row = waiting.first_row
        assert row is not None
        place = np.array([slot, request.spec.seed, request.index, sample_index], np.int32)
        place = devices.replicate(place, self._mesh)
        if slots * self._particles == 1 and not waiting.samples:
            self._slots = programs.alone(*row, place, mesh=self._mesh)
        else:
            if self._slots is None:
                self._slots = programs.resize(row, sizes=self._fitter.leaf_sizes(slots), kept=0, mesh=self._mesh)
            self._slots = programs.insert(self._slots, row, place, slots=slots, mesh=self._mesh)
        self._rows[slot] = Row(waiting, sample_index, slot)
        if not waiting.samples:
            self.waiting.remove(waiting)
            waiting.first_row = None

    def drop(self, ticket: int, sample_index: int | None) -> None:
        """Removes a request's samples, or one of them."""
        for slot, row in enumerate(self._rows):
            if row and row.ticket == ticket and sample_index in (None, row.sample_index):
                self._rows[slot] = None
        for waiting in [waiting for waiting in self.waiting if waiting.ticket == ticket]:
            if sample_index is not None and sample_index in waiting.samples:
                waiting.samples.remove(sample_index)
            if sample_index is None or not waiting.samples:
                self.waiting.remove(waiting)

    def step(self) -> list[Row]:
        """Takes a step, and returns the rows that gained a token or ended.

        On an accelerator it starts each step before it reads the one before, so that the device never waits.
        """
        if self._size is None or self._slots is None or not self.running:
            return []
        per_row, state = self._slots
        state, report = self._size.step(self._model, per_row, self._common, state)
        self._slots = (per_row, state)
        self._unread.append((report, list(self._rows)))
        if len(self._unread) == 1 and not platform.on_cpu():
            return []

        report, rows = self._unread.popleft()
        report = jax.device_get(report)
        advanced = []
        for slot, row in enumerate(rows):
            if row and row is self._rows[slot]:
                row.add(report)
                advanced.append(row)
                if row.is_done:
                    self._rows[slot] = None
        return advanced

    def _grow(self, limit: float, demand: int) -> bool:
        size = self._next_size(limit, demand)
        if size is None:
            return False
        if self._slots is not None:
            kept = len(self._rows) * self._particles
            self._slots = programs.resize(
                self._slots, sizes=self._fitter.leaf_sizes(size.slots), kept=kept, mesh=self._mesh
            )
        self._size = size
        self._rows += [None] * (size.slots - len(self._rows))
        return True

    def _next_size(self, limit: float, more: int) -> Size | None:
        slots = len(self._rows)
        if slots and self._expected:
            return None
        demand = max(slots + more, self._expected)
        readers = self.waiting[0].programs
        if self._background is None:
            return self._fitter.larger(demand, slots, readers, limit)

        if self._growing is None:
            self._growing = self._background.submit(self._compile_larger, demand, slots, readers, limit)
            wait([self._growing], _SECONDS_IF_COMPILED)
        if not self._growing.done():
            return None
        grown = self._growing
        self._growing = None
        return grown.result()

    def _compile_larger(self, demand: int, slots: int, readers: list[Traced], limit: float) -> Size | None:
        size = self._fitter.larger(demand, slots, readers, limit)
        if size:
            self._fitter.precompile(size.slots, slots)
        return size
