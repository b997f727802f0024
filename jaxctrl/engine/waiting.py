"""A request that waits for slots, with its arrays built."""

import collections
from collections.abc import Generator, Hashable, Iterable

import jax
from jaxtyping import PyTree

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding.state import Decoder, Reading
from jaxctrl.core.methods.contrast import OtherPrompts
from jaxctrl.engine import programs, sizes
from jaxctrl.engine.decoders import healing_candidates, padded
from jaxctrl.engine.prefixes import Prefixes
from jaxctrl.engine.programs import ShardedModel, Slots
from jaxctrl.engine.reading import Reader, reading_shapes
from jaxctrl.requests.request import Request
from jaxctrl.runtime import devices, sharing
from jaxctrl.runtime.compiling import Traced, signature

_UNREAD = (None, None)
_TOKENS_OF_A_PLACE = 64


class Waiting:
    """A request whose `samples` have no slot yet. Its prompt is read once for all of them.

    Attributes:
        per_row: The part of its decoder that fills its own row.
        common: The part that the rows of a batch share.
        key: Requests with the same key can run in one batch.
        first_row: Its row, once the prompt is read.
    """

    def __init__(
        self,
        ticket: int,
        request: Request,
        samples: Iterable[int],
        decoder: Decoder,
        scorer: Attribute | None,
        model: ShardedModel,
    ) -> None:
        self.ticket = ticket
        self.request = request
        self.samples = collections.deque(samples)
        self.scorer = scorer
        self.model = model
        # The last token is scored by one more step.
        self.last_step = request.length + 1 if decoder.is_scored else request.length
        self.first_row: Slots | None = None

        spec = request.spec
        per_row, common = sharing.split(decoder)
        token_ids = request.prompt.token_ids
        capacity = sizes.capacity_bucket(request.prompt.positions + request.length)
        shapes = reading_shapes(model, capacity)
        weights = spec.pretrained.adapter.digest if spec.pretrained.adapter else ""
        self._reader = shapes and Reader(model, weights, token_ids[:-1], shapes)
        self._pieces: Generator[None, bool, Reading] | None = None
        prompt = padded(token_ids, capacity if shapes else 0)
        self._arguments = (per_row, common, prompt, healing_candidates(request))
        self._prefill = programs.prefill.traced(
            model.model,
            *self._arguments,
            *(shapes or _UNREAD),
            capacity=capacity,
            mesh=model.mesh,
            code=spec.users_code,
        )

        self.per_row = _without_prompts(per_row)
        self.common = _without_prompts(common)
        self.key: Hashable = (
            signature((self.per_row, self._prefill.results)),
            sharing.shared_keys(decoder),
            spec.users_code,
            weights,
        )

    @property
    def row_shapes(self) -> Slots:
        """The shapes of `first_row`."""
        return self.per_row, self._prefill.results[0]

    @property
    def programs(self) -> list[Traced]:
        """Those that reading its prompt will run."""
        return [*(self._reader.programs if self._reader else ()), self._prefill]

    @property
    def priority(self) -> int:
        """Is lower for a request that came sooner, or whose prompt is shorter. So a long one waits only so long."""
        return self.ticket + len(self.request.prompt.token_ids) // _TOKENS_OF_A_PLACE

    @property
    def cached_tokens(self) -> int:
        """The tokens of its prompt that it did not have to read."""
        return self._reader.cached_tokens if self._reader else 0

    def read_on(self, prefixes: Prefixes, is_brief: bool = False) -> bool:
        """Reads a chunk of the prompt, and after the last makes `first_row`. Returns whether it must be healed.

        If it `is_brief`, the chunk is small, and the device is free again on return.
        """
        reading = None
        if self._reader:
            if self._pieces is None:
                self._pieces = self._reader.pieces(prefixes)
                next(self._pieces)
            try:
                self._pieces.send(is_brief)
                return False
            except StopIteration as end:
                reading = end.value
        model, mesh = self.model
        state, is_cut_short = self._prefill.compile()(
            model, *devices.replicate(self._arguments, mesh), *(reading or _UNREAD)
        )
        self.first_row = (devices.placed(self.per_row, mesh), state)
        return bool(self.request.prompt.if_cut_short and is_cut_short)


def _without_prompts(decoder: Decoder) -> Decoder:
    """Drops a contrast's prompts. A step does not read them, so their width need not part requests."""

    def is_contrast(part: PyTree) -> bool:
        return isinstance(part, OtherPrompts)

    def emptied(part: PyTree) -> PyTree:
        return part._replace(tokens=None, lengths=None) if is_contrast(part) else part

    return jax.tree.map(emptied, decoder, is_leaf=is_contrast)
