"""Decides which samples run, and advances all of them by a token."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Executor

from jaxctrl.constraints.rules import Rules
from jaxctrl.engine import sizes
from jaxctrl.engine.batch import Batch
from jaxctrl.engine.choosing import Choosing, TurnFn
from jaxctrl.engine.decoders import constraint_of, decoder_of, scorer_of
from jaxctrl.engine.finishing import last_piece
from jaxctrl.engine.prefixes import Prefixes
from jaxctrl.engine.programs import ShardedModel
from jaxctrl.engine.ranking import Ranking
from jaxctrl.engine.rows import Row
from jaxctrl.engine.samples import Piece
from jaxctrl.engine.waiting import Waiting
from jaxctrl.errors import JaxctrlError, explained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.request import Request
from jaxctrl.runtime import devices
from jaxctrl.runtime.memo import Memo, Result

MOST_BATCHES = 8
_PREFIX_BYTES = 2**28


class Scheduler:
    """Takes requests at any time, and lines each up for the batch that shares its compiled code.

    Args:
        planner: The one that made the requests.
        streams: Without it, each sample comes as one piece.
        wants_scores: Without it, texts are scored only for ranking and particles, which spares a head its reading.
        expected: How many samples a whole run has. Its batch then keeps one size throughout. 0 if that is not known.
        background: Larger batches are compiled there, while the others go on.
        prefix_bytes: The memory for the beginnings of earlier prompts.
    """

    def __init__(
        self,
        planner: Planner,
        *,
        streams: bool = True,
        wants_scores: bool = True,
        expected: int = 0,
        background: Executor | None = None,
        prefix_bytes: int = _PREFIX_BYTES,
    ) -> None:
        self._planner = planner
        self._streams = streams
        self._wants_scores = wants_scores
        self._expected = expected
        self._background = background
        self._batch_size = planner.options.batch_size

        self._tickets = itertools.count()
        self._batches: dict[Hashable, Batch] = {}
        self._choosing: dict[int, Choosing] = {}
        self._rankings: dict[int, Ranking] = {}
        self._models = Memo(2 * MOST_BATCHES)
        self.prefixes = Prefixes(0 if expected == 1 else prefix_bytes)

    def submit(self, request: Request, first_sample: int = 0) -> int:
        """Builds a request's arrays and lines it up. Returns its ticket."""
        ticket = next(self._tickets)
        samples = range(first_sample, request.spec.samples)
        with explained(request.name):
            if request.spec.rules.choices:
                self._choosing[ticket] = Choosing(request, samples)
            else:
                self.add(self._waiting(ticket, request, samples))
        return ticket

    def add(self, waiting: Waiting) -> None:
        """Lines up a request whose arrays are built."""
        spec = waiting.request.spec
        if waiting.key not in self._batches:
            self._batches[waiting.key] = Batch(
                waiting,
                batch_size=self._batch_size,
                most_rows=self._most_rows(),
                expected=self._expected,
                background=self._background,
            )
        self._batches[waiting.key].waiting.append(waiting)
        if spec.keep is not None:
            self._rankings.setdefault(waiting.ticket, Ranking(waiting.samples, spec.keep, spec.min_dist))

    def step(self) -> list[Piece]:
        """Gives free slots to waiting requests, adds a token to every sample that runs, and returns the new text."""
        pieces = []
        if self._choosing:
            ticket = next(iter(self._choosing))
            pieces += self._chosen(ticket, self._choosing.pop(ticket))
        pieces += self._advance_batches()
        self._batches = {key: batch for key, batch in self._batches.items() if batch.waiting or batch.running}
        for ticket in [ticket for ticket, ranking in self._rankings.items() if ranking.is_complete]:
            pieces += [Piece.last(sample, ticket) for sample in self._rankings.pop(ticket).best()]
        return pieces

    def cancel(self, ticket: int, sample_index: int | None = None) -> None:
        """Drops a request, or one of its samples, whether it waits, runs or is ranked."""
        for batch in self._batches.values():
            batch.drop(ticket, sample_index)
        if sample_index is None:
            self._choosing.pop(ticket, None)
            self._rankings.pop(ticket, None)
        elif ticket in self._choosing:
            self._choosing[ticket].drop(sample_index)
        elif ticket in self._rankings:
            self._rankings[ticket].drop(sample_index)

    @property
    def is_busy(self) -> bool:
        """Whether any request is unfinished."""
        return bool(self._batches or self._choosing or self._rankings)

    @property
    def rows(self) -> list[Row]:
        """The samples that have a slot."""
        return [row for batch in self._batches.values() for row in batch.running]

    @property
    def waiting_rows(self) -> int:
        """The rows that the other samples will take."""
        waiting = [each for batch in self._batches.values() for each in batch.waiting]
        return len(self._choosing) + sum(len(each.samples) * each.request.spec.particles for each in waiting)

    @property
    def unranked(self) -> int:
        """The finished samples that wait for the others of their request."""
        return sum(len(ranking.finished) for ranking in self._rankings.values())

    def _waiting(self, ticket: int, request: Request, samples: Iterable[int]) -> Waiting:
        spec = request.spec
        objective = self._planner.objective(spec)
        scorer = scorer_of(spec, objective, self._wants_scores)
        constraint = None if spec.rules == Rules() else constraint_of(request, self._planner.compiler)
        decoder = decoder_of(request, objective, constraint, scorer)
        # A lone row's gradients gain too little from transposed weights to pay for making them.
        is_many = self._expected != 1 or spec.particles > 1
        model = self._on_devices(spec.pretrained, for_gradients=spec.kind.takes_gradients and is_many)
        return Waiting(ticket, request, samples, decoder, scorer, model)

    def _advance_batches(self) -> list[Piece]:
        pieces = []
        for batch in list(self._batches.values()):
            if batch.has_slots or self._has_room_for_a_batch():
                self._admit_in_order(batch)
                pieces += self._stepped(batch)
        return pieces

    def _admit_in_order(self, batch: Batch) -> None:
        while batch.waiting and self._is_below_batch_size():
            head = batch.waiting[0]
            if not batch.has_free_slot(self._memory_limit, sum(len(each.samples) for each in batch.waiting)):
                return
            if head.first_row is None:
                self._read_on(batch, head)
            else:
                batch.insert(head)

    def _most_rows(self) -> int:
        return sizes.most_rows()

    def _is_below_batch_size(self) -> bool:
        return self._batch_size is None or len(self.rows) < self._batch_size

    def _read_on(self, batch: Batch, waiting: Waiting, is_brief: bool = False) -> None:
        """Reads a chunk of a prompt. One that turns out to need healing lines up again."""
        if waiting.read_on(self.prefixes, is_brief):
            batch.waiting.remove(waiting)
            self._defer(waiting.ticket, functools.partial(self._healed, waiting), self.add)

    def _stepped(self, batch: Batch) -> list[Piece]:
        return [piece for row in batch.step() for piece in self._pieces(row)]

    def _defer(
        self, ticket: int, work: Callable[[], Result], then: Callable[[Result], list[Piece] | None]
    ) -> list[Piece]:
        """Does work that may be slow, and passes its result on. A server does the work on another thread."""
        return then(work()) or []

    def _healed(self, waiting: Waiting) -> Waiting:
        """Takes off a prompt's last token, unless a ban or a tight length would not let it be written again."""
        request = waiting.request
        prompt = request.prompt
        assert prompt.if_cut_short is not None
        if not request.spec.rules.bans_the_end_of(prompt.text, prompt.if_cut_short.text):
            with contextlib.suppress(JaxctrlError):
                healed = dataclasses.replace(request, prompt=prompt.without_last_token())
                return self._waiting(waiting.ticket, healed, waiting.samples)
        unhealed = dataclasses.replace(request, prompt=prompt._replace(if_cut_short=None))
        return self._waiting(waiting.ticket, unhealed, waiting.samples)

    def _chosen(self, ticket: int, choosing: Choosing, turn: TurnFn = contextlib.nullcontext) -> list[Piece]:
        model = self._on_devices(choosing.request.spec.pretrained)
        return [Piece.last(sample, ticket) for sample in choosing.samples(model, turn)]

    def _pieces(self, row: Row) -> list[Piece]:
        spec = row.request.spec
        if row.is_done:
            finish = functools.partial(last_piece, row, self._on_devices(spec.pretrained))
            return self._defer(row.ticket, finish, self._unless_ranked)
        piece = row.new_piece() if self._streams and spec.keep is None else None
        return [piece] if piece else []

    def _unless_ranked(self, last: Piece) -> list[Piece]:
        if last.request not in self._rankings:
            return [last]
        assert last.sample is not None
        self._rankings[last.request].add(last.sample)
        return []

    def _on_devices(self, pretrained: Pretrained, for_gradients: bool = False) -> ShardedModel:
        def place() -> ShardedModel:
            model = pretrained.for_gradients if for_gradients else pretrained.model
            mesh = devices.mesh_of(model)
            return ShardedModel(devices.replicate(model, mesh), mesh)

        return self._models.get((pretrained.adapter and pretrained.adapter.digest, for_gradients), place)

    def _has_room_for_a_batch(self) -> bool:
        """Tells whether one more fits, if it takes as much memory as the open ones together."""
        opened = [batch.working_bytes for batch in self._batches.values() if batch.has_slots]
        if not opened:
            return True
        return len(opened) < MOST_BATCHES and 2 * sum(opened) <= self._memory_limit

    @functools.cached_property
    def _memory_limit(self) -> float:
        return sizes.memory_limit(devices.bytes_on_one(self._planner.pretrained.model))
