"""Slots for the requests that share compiled code. A sample that ends frees its slot for the next."""

import collections
import math
from collections.abc import Hashable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxctrl.core import platform
from jaxctrl.core.decoding.state import Decoder
from jaxctrl.core.methods.contrast import OtherPrompts
from jaxctrl.engine import programs, sizes
from jaxctrl.engine.decoders import doubt_of, padded
from jaxctrl.engine.rows import Placed, Row
from jaxctrl.requests.spec import Request
from jaxctrl.runtime import devices, sharing
from jaxctrl.runtime.compiling import signature
from jaxctrl.runtime.memory import require_memory

_SECONDS_IF_COMPILED = 0.03


class Waiting:
    """A request whose `samples` have no slot yet. Its prompt is read once for all of them."""

    def __init__(self, ticket: int, request: Request, samples: range, decoder: Decoder, placed: Placed) -> None:
        self.ticket = ticket
        self.request = request
        self.samples = samples
        self.placed = placed
        self.last_step = request.length + decoder.is_scored
        own, self.common = sharing.split(decoder)
        self._arguments = own, self.common, padded(request.prompt.token_ids), doubt_of(request)
        capacity = sizes.capacity_bucket(request.prompt.positions + request.length)
        self.prefill = programs.prefill.traced(
            placed.model, *self._arguments, capacity=capacity, mesh=placed.mesh, code=request.config.code
        )
        self.own = _without_prompts(own)
        self.common = _without_prompts(self.common)
        self.key: Hashable = (
            signature((self.own, self.prefill.results)),
            sharing.shared_keys(decoder),
            request.config.code,
            (adapter := request.config.pretrained.adapter) and adapter.digest,
        )
        self.row: Any = None

    def read(self) -> bool:
        """Returns whether the model finds the prompt's last token cut short."""
        placed = self.placed
        state, is_cut_short = self.prefill.compile()(placed.model, *devices.replicate(self._arguments, placed.mesh))
        self.row = devices.placed(self.own, placed.mesh), state
        return bool(self.request.prompt.doubtful and is_cut_short)


def _without_prompts(tree: Any) -> Any:
    """A step does not read a contrast's prompts, so their width need not keep requests apart."""

    def is_contrast(part: Any) -> bool:
        return isinstance(part, OtherPrompts)

    return jax.tree.map(
        lambda part: part._replace(tokens=None, lengths=None) if is_contrast(part) else part, tree, is_leaf=is_contrast
    )


class _Size(NamedTuple):
    slots: int
    step: Any
    working_bytes: int


class Batch:
    """`batch_size` is the most samples at once. A run that is `expected` to have so many keeps one size throughout.

    Given a `background`, a larger size is compiled there, while the batch goes on as it is.
    """

    def __init__(self, first: Waiting, batch_size: int | None, expected: int, background: Executor | None) -> None:
        placed = first.placed
        self._background = background
        self._growing: Future[_Size | None] | None = None
        self.waiting = collections.deque[Waiting]()
        self.rows: list[Row | None] = []
        self.working_bytes = 0
        self._first = first
        self._placed = placed
        self._batch_size = batch_size
        self._expected = expected
        self._particles = first.request.config.particles
        self._groups = placed.mesh.shape.get("rows", 1)
        self._weights = devices.bytes_on_one(placed.model)
        self._pending: list[tuple[Any, list[Row | None]]] = []
        self._slots: Any = None
        self._common = devices.placed(first.common, placed.mesh)
        self._slot_bytes = _bytes(self._shapes(1))
        usual = min(sizes.most_rows() // self._particles, int(sizes.budget(self._weights) // self._slot_bytes))
        self._most = math.ceil(batch_size / self._groups) if batch_size else max(usual, 1)

    @property
    def running(self) -> list[Row]:
        return [row for row in self.rows if row]

    @property
    def waiting_samples(self) -> int:
        return sum(len(each.samples) for each in self.waiting)

    def admit(self, room: float) -> Iterator[Waiting]:
        """Fills free slots, at most `room` of them. Yields each request whose prompt must be healed first."""
        while self.waiting and room > 0:
            head = self.waiting[0]
            if None not in self.rows and not self._grow():
                return
            if head.row is None and head.read():
                yield self.waiting.popleft()
                continue
            slot = self.rows.index(None)
            room = room - 1
            self._insert(head, slot)
            head.samples = head.samples[1:]
            if not head.samples:
                self.waiting.popleft().row = None

    def drop(self, ticket: int, sample_index: int | None) -> None:
        self.rows = [
            None if row and row.ticket == ticket and sample_index in (None, row.sample_index) else row
            for row in self.rows
        ]
        if sample_index is None:
            self.waiting = collections.deque(each for each in self.waiting if each.ticket != ticket)

    def step(self) -> list[Row]:
        """Returns the rows that gained a token or ended.

        On an accelerator it starts each step before it reads the one before, so that the device never waits.
        """
        if not self.running:
            return []
        own, state = self._slots
        state, report = self._step(self._placed.model, own, self._common, state)
        self._slots = own, state
        self._pending.append((report, list(self.rows)))
        if len(self._pending) == 1 and not platform.on_cpu():
            return []
        report, rows = self._pending.pop(0)
        report = jax.device_get(report)
        advanced = []
        for slot, row in enumerate(rows):
            if row and row is self.rows[slot]:
                row.add(report)
                advanced.append(row)
                self.rows[slot] = None if row.is_done else row
        return advanced

    def _insert(self, head: Waiting, slot: int) -> None:
        mesh = self._placed.mesh
        request = head.request
        sample = head.samples[0]
        if self._slots is None:
            self._slots = programs.resize(head.row, sizes=self._sizes(len(self.rows)), kept=0, mesh=mesh)
        place = np.array([slot, request.config.settings.output["seed"], request.index, sample], np.int32)
        self._slots = programs.insert(
            self._slots, head.row, devices.replicate(place, mesh), slots=len(self.rows), mesh=mesh
        )
        self.rows[slot] = Row(head.ticket, request, sample, slot, head.last_step)

    def _grow(self) -> bool:
        """Makes slots for the samples that wait. Returns whether it made any."""
        had = len(self.rows)
        size = self._next_size()
        if size is None:
            return False
        if self._slots is not None:
            sizes = self._sizes(size.slots)
            kept = had * self._particles
            self._slots = programs.resize(self._slots, sizes=sizes, kept=kept, mesh=self._placed.mesh)
        self._step = size.step
        self.working_bytes = size.working_bytes
        self.rows += [None] * (size.slots - had)
        return True

    def _next_size(self) -> _Size | None:
        had = len(self.rows)
        head = self.waiting[0]
        demand = max(had + self.waiting_samples, self._expected)
        if not self._background:
            return None if had and self._expected else self._fitting(demand, had, head)
        if not self._growing:
            self._growing = self._background.submit(self._rehearsed, demand, had, head)
            wait([self._growing], _SECONDS_IF_COMPILED)
        if not self._growing.done():
            return None
        grown = self._growing
        self._growing = None
        return grown.result()

    def _fitting(self, demand: int, had: int, head: Waiting) -> _Size | None:
        """A larger size, as far as XLA finds that it fits."""
        while (slots := sizes.slots_for(demand, self._particles, self._most, self._groups)) > had:
            work = f"A batch of {slots} samples"
            remedy = "Lower the batch size, the particles or the length."
            require_memory(self._weights + slots // self._groups * self._slot_bytes, work, remedy)
            own, state = self._shapes(slots)
            model, mesh = self._placed
            # XLA compiles the prefill on another thread, while Python traces the step.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(head.prefill.compile)
                step = programs.step.traced(model, own, self._common, state, mesh=mesh, code=head.request.config.code)
                needed = step.working_bytes()
                budget = sizes.budget(self._weights)
            if needed > budget and not self._batch_size and slots > self._groups:
                self._most = max(int(slots // self._groups * budget / needed), 1)
                continue
            require_memory(self._weights + needed, work, remedy)
            return _Size(slots, step.compile(), needed)
        return None

    def _rehearsed(self, demand: int, had: int, head: Waiting) -> _Size | None:
        """Also compiles the small programs that taking the size will need."""
        if size := self._fitting(demand, had, head):
            row = (head.own, head.prefill.results[0])
            place = np.zeros(4, np.int32)
            mesh = self._placed.mesh
            before = self._shapes(had) if had else row
            sizes = self._sizes(size.slots)
            kept = had * self._particles
            programs.resize.traced(before, sizes=sizes, kept=kept, mesh=mesh).compile()
            programs.insert.traced(self._shapes(size.slots), row, place, slots=size.slots, mesh=mesh).compile()
        return size

    def _shapes(self, slots: int) -> Any:
        """A constraint has tables for each sample, and all else has a row for each particle."""
        sharding = devices.by_rows(self._placed.mesh) if slots % self._groups == 0 else None

        def shaped(tree: Any, rows: int) -> Any:
            return jax.tree.map(
                lambda leaf: jax.ShapeDtypeStruct((rows, *leaf.shape[1:]), leaf.dtype, sharding=sharding), tree
            )

        own, state = shaped((self._first.own, self._first.prefill.results[0]), slots * self._particles)
        return own.replace(constraint=shaped(own.constraint, slots)), state

    def _sizes(self, slots: int) -> tuple[int, ...]:
        return tuple(leaf.shape[0] for leaf in jax.tree.leaves(self._shapes(slots)))


def _bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
