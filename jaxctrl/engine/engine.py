"""The one driver: it takes requests at any time, and advances all that run by a token."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Hashable
from concurrent.futures import Executor
from typing import Any, Self, Unpack, cast

from jaxctrl.engine import sizes
from jaxctrl.engine.batch import Batch, Waiting
from jaxctrl.engine.choosing import Choosing
from jaxctrl.engine.decoders import decoder_of
from jaxctrl.engine.rows import Placed, Row
from jaxctrl.engine.samples import Piece, Sample, best
from jaxctrl.errors import JaxctrlError
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.options import Options, RowOptions
from jaxctrl.requests.planner import Planner, explained
from jaxctrl.requests.prompts import PromptLike
from jaxctrl.requests.spec import Request
from jaxctrl.runtime import devices
from jaxctrl.runtime.memo import Remembered
from jaxctrl.settings import check

_MOST_BATCHES = 8


class Engine:
    """Writes many requests at once, each with its own prompt, targets, method, constraint and settings.

    A request joins a running batch as soon as a slot is free, and its text is the one that it would have alone.
    Requests that need other compiled code, or another adapter, run in batches of their own.

    Args:
        **options: Those of `generate`. They choose the model, and are the defaults of every request.

    Example:
        engine = jaxctrl.Engine(model="gpt2", length=20)
        engine.submit("The potato", topics="space")
        while engine.is_busy:
            for piece in engine.step():
                print(piece.text, end="")
    """

    _most_batches = _MOST_BATCHES
    _background = cast(Executor | None, None)

    def __init__(self, **options: Unpack[Options]) -> None:
        self._begin(Planner(options), streams=True, expected=0)

    @classmethod
    def of(cls, planner: Planner, streams: bool, expected: int) -> Self:
        """For a run of `expected` samples. Unless it `streams`, each sample comes as one piece."""
        engine = cls.__new__(cls)
        engine._begin(planner, streams, expected)
        return engine

    def _begin(self, planner: Planner, streams: bool, expected: int) -> None:
        self.pretrained = planner.pretrained
        self._planner = planner
        self._streams = streams
        self._expected = expected
        self._tickets = itertools.count()
        self._batch_size = planner.given.get("batch_size")
        self._batches: dict[Hashable, Batch] = {}
        self._choosing = collections.deque[tuple[int, Choosing, range]]()
        self._ranked: dict[int, list[Sample]] = collections.defaultdict(list)
        self._models = Remembered(2 * _MOST_BATCHES)

    def submit(self, prompt: PromptLike, *, prompt_index: int = 0, **options: Unpack[RowOptions]) -> int:
        """Adds a request, and returns the number that its pieces have as their `request`.

        Args:
            prompt: A string, a list of messages, or a record, as for `generate`.
            prompt_index: With the `seed`, it decides the draws. They are those of `generate` for this place.
            **options: Any option of `generate` that can differ by row. It replaces the engine's, but `require`, `ban`
                and `stop` add to the engine's.

        Raises:
            JaxctrlError: On bad input. The other requests are unharmed.
        """
        check("prompt_index", prompt_index, int, ge=0)
        return self.enqueue(self._planner.request(prompt, prompt_index, **options))

    def enqueue(self, request: Request, first_sample: int = 0) -> int:
        """Like `submit`, for a request that is made already."""
        ticket = next(self._tickets)
        samples = range(first_sample, request.samples)
        with explained(request.name):
            if request.config.rules.choices:
                self._choosing.append((ticket, Choosing(request), samples))
            else:
                self._line_up(self._waiting(ticket, request, samples))
        return ticket

    def step(self) -> list[Piece]:
        """Gives free slots to waiting requests, and adds a token to every sample that runs.

        Returns:
            The text that is new. A sample's last piece also has the finished `sample`. With `keep`, the best are only
            known at the end, so each comes as one piece.
        """
        pieces = self._chosen(*self._choosing.popleft()) if self._choosing else []
        for key, batch in list(self._batches.items()):
            if batch.rows or self._has_room():
                pieces += self._advance(batch)
            if not (batch.waiting or batch.running):
                self._batches.pop(key, None)
        return pieces

    def cancel(self, request: int, sample_index: int | None = None) -> None:
        """Drops a request, or one of its running samples, and frees the slots. No more of its pieces come."""
        for batch in self._batches.values():
            batch.drop(request, sample_index)
        if sample_index is None:
            self._choosing = collections.deque(each for each in self._choosing if each[0] != request)
            self._ranked.pop(request, None)

    @property
    def is_busy(self) -> bool:
        """Whether any request is unfinished."""
        return bool(self._batches or self._choosing)

    @property
    def rows(self) -> list[Row]:
        """The samples that have a slot."""
        return [row for batch in self._batches.values() for row in batch.running]

    @property
    def waiting_rows(self) -> int:
        """The rows that the other samples will take."""
        waiting = (each for batch in self._batches.values() for each in batch.waiting)
        return len(self._choosing) + sum(len(each.samples) * each.request.config.particles for each in waiting)

    @property
    def unranked(self) -> int:
        """The finished samples that wait for the others of their request."""
        return sum(map(len, self._ranked.values()))

    def _advance(self, batch: Batch) -> list[Piece]:
        for waiting in batch.admit((self._batch_size or math.inf) - len(self.rows)):
            self._later(waiting.ticket, functools.partial(self._healed, waiting), self._line_up)
        return [piece for row in batch.step() for piece in self._pieces(row)]

    def _later(self, ticket: int, work: Callable[[], Any], then: Callable[[Any], list[Piece] | None]) -> list[Piece]:
        """Work that may be slow, and what is done with its result. A server does it aside."""
        return then(work()) or []

    def _waiting(self, ticket: int, request: Request, samples: range) -> Waiting:
        # A lone row's gradients gain too little from transposed weights to pay for making them.
        is_many = self._expected != 1 or request.config.particles > 1
        placed = self._placed(request.config.pretrained, request.config.method.takes_gradients and is_many)
        return Waiting(ticket, request, samples, decoder_of(request, lambda: self._planner.compiler), placed)

    def _line_up(self, waiting: Waiting) -> None:
        if waiting.key not in self._batches:
            self._batches[waiting.key] = Batch(waiting, self._batch_size, self._expected, self._background)
        self._batches[waiting.key].waiting.append(waiting)

    def _chosen(self, ticket: int, choosing: Choosing, samples: range) -> list[Piece]:
        placed = self._placed(choosing.request.config.pretrained, False)
        return [Piece.last(sample, ticket) for sample in choosing.samples(placed, samples)]

    def _healed(self, waiting: Waiting) -> Waiting:
        """The prompt stays as it is where a ban or a tight length would not let its last token be written again."""
        request = waiting.request
        prompt = waiting.request.prompt
        with contextlib.suppress(JaxctrlError):
            if not request.config.rules.bans_the_end_of(prompt.text, prompt.doubtful.text if prompt.doubtful else ""):
                healed = request._replace(prompt=prompt.without_last_token())
                return self._waiting(waiting.ticket, healed, waiting.samples)
        return self._waiting(waiting.ticket, request._replace(prompt=prompt._replace(doubtful=None)), waiting.samples)

    def _placed(self, pretrained: Pretrained, for_gradients: bool) -> Placed:
        def placed() -> Placed:
            model = pretrained.for_gradients if for_gradients else pretrained.model
            mesh = devices.mesh_of(model)
            return Placed(devices.replicate(model, mesh), mesh)

        return self._models.get((pretrained.adapter and pretrained.adapter.digest, for_gradients), placed)

    def _has_room(self) -> bool:
        """For one more batch. It may take as much memory as those that are open together."""
        opened = [batch.working_bytes for batch in self._batches.values() if batch.rows]
        budget = sizes.budget(devices.bytes_on_one(self.pretrained.model))
        return not opened or (len(opened) < self._most_batches and 2 * sum(opened) <= budget)

    def _pieces(self, row: Row) -> list[Piece]:
        if row.is_done:
            finish = functools.partial(row.last_piece, self._placed(row.request.config.pretrained, False))
            return self._later(row.ticket, finish, functools.partial(self._once_ranked, row.request))
        piece = row.new_piece() if self._streams and row.request.config.settings.output["keep"] is None else None
        return [piece] if piece else []

    def _once_ranked(self, request: Request, last: Piece) -> list[Piece]:
        output = request.config.settings.output
        ticket = last.request
        if output["keep"] is None or last.sample is None:
            return [last]
        self._ranked[ticket].append(last.sample)
        if len(self._ranked[ticket]) < request.samples:
            return []
        samples = sorted(self._ranked.pop(ticket), key=lambda sample: sample.sample_index)
        return [Piece.last(sample, ticket) for sample in best(samples, output["keep"], output["min_dist"])]
