"""Finds how many slots a batch can have in memory, and compiles its step for that many."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from jaxctrl.core.decoding.state import Decoder
from jaxctrl.engine import programs, sizes
from jaxctrl.engine.programs import Slots
from jaxctrl.engine.waiting import Waiting
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Traced
from jaxctrl.runtime.memory import require_memory

_REMEDY = "Lower the batch size, the particles or the length."


class Size(NamedTuple):
    """A number of slots, the step for it, and the memory that the step takes beside its arguments."""

    slots: int
    step: jax.stages.Compiled
    working_bytes: int


class Fitter:
    """Sizes the batch of the requests that are like `first`.

    `batch_size` is the most samples at once. Without it, a device has up to `most_rows`, as far as they fit.
    """

    def __init__(self, first: Waiting, common: Decoder, batch_size: int | None, most_rows: int) -> None:
        self._row = first.row_shapes
        self._common = common
        self._model, self._mesh = first.model
        self._code = first.request.spec.users_code
        self._particles = first.request.spec.particles
        self._batch_size = batch_size
        self._most_rows = most_rows

        self._groups = self._mesh.shape.get("rows", 1)
        self._weight_bytes = devices.bytes_on_one(self._model)
        self._slot_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(self.shapes(1)))
        self._working_bytes_of_a_slot = float(self._slot_bytes)

    def most_slots(self, limit: float) -> int:
        """Returns how many slots are thought to fit in so many bytes."""
        return self._groups * self._most_in_a_group(limit)

    def larger(self, demand: int, slots_now: int, readers: list[Traced], limit: float) -> Size | None:
        """Returns a size for `demand` samples, as far as XLA finds it within `limit` bytes, or None if no larger."""
        while (
            slots := sizes.slots_for(demand, self._particles, self._most_in_a_group(limit), self._groups)
        ) > slots_now:
            work = f"A batch of {slots} samples"
            in_a_group = slots // self._groups
            require_memory(self._weight_bytes + in_a_group * self._slot_bytes, work, _REMEDY)

            per_row, state = self.shapes(slots)
            # XLA compiles what reads the prompt on another thread, while Python traces the step.
            with ThreadPoolExecutor(1) as pool:
                pool.map(Traced.compile, readers)
                step = programs.step.traced(self._model, per_row, self._common, state, mesh=self._mesh, code=self._code)
                needed = step.working_bytes()

            if needed <= limit or self._batch_size or in_a_group == 1:
                require_memory(self._weight_bytes + needed, work, _REMEDY)
                return Size(slots, step.compile(), needed)
            self._working_bytes_of_a_slot = needed / in_a_group
        return None

    def _most_in_a_group(self, limit: float) -> int:
        if self._batch_size:
            return math.ceil(self._batch_size / self._groups)
        return max(min(self._most_rows // self._particles, int(limit // self._working_bytes_of_a_slot)), 1)

    def precompile(self, slots: int, slots_now: int) -> None:
        """Compiles the small programs that growing to this size will need."""
        before = self.shapes(slots_now) if slots_now else self._row
        kept = slots_now * self._particles
        programs.resize.traced(before, sizes=self.leaf_sizes(slots), kept=kept, mesh=self._mesh).compile()
        place = np.zeros(4, np.int32)
        programs.insert.traced(self.shapes(slots), self._row, place, slots=slots, mesh=self._mesh).compile()
        if slots * self._particles == 1:
            programs.alone.traced(*self._row, place, mesh=self._mesh).compile()

    def leaf_sizes(self, slots: int) -> tuple[int, ...]:
        """Returns the length of each leaf of a batch."""
        return tuple(leaf.shape[0] for leaf in jax.tree.leaves(self.shapes(slots)))

    def shapes(self, slots: int) -> Slots:
        """Returns the shapes of a batch.

        A constraint has tables for each sample, and all else has a row for each particle.
        """

        def with_rows(tree: PyTree, rows: int) -> PyTree:
            return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((rows, *leaf.shape[1:]), leaf.dtype), tree)

        per_row, state = with_rows(self._row, slots * self._particles)
        batch = per_row.replace(constraint=with_rows(per_row.constraint, slots)), state
        if self._mesh.size == 1 or slots % self._groups:
            return batch
        return jax.tree.map(lambda leaf, own: leaf.update(sharding=own), batch, devices.by_rows(batch, self._mesh))
