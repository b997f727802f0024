"""The loop over the scheduler that every command shares: many requests in, and their samples out in order."""

import collections
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jaxctrl.constraints.rules import NOTHING_REQUIRED, Rules
from jaxctrl.constraints.shapes.shape import Shape
from jaxctrl.engine import sizes
from jaxctrl.engine.choosing import Choosing
from jaxctrl.engine.samples import Piece, Sample
from jaxctrl.engine.scheduler import Scheduler
from jaxctrl.errors import explained, require
from jaxctrl.requests.planner import Planner
from jaxctrl.requests.prompts import listed_prompts
from jaxctrl.requests.request import Request

_BATCHES_AHEAD = 8
"""How many batches' worth of rows may wait, so that a long text does not leave the other slots idle."""

_MOST_UNPRINTED = 4096
_SHAPES_CHECKED_FIRST = 16
"""Building a shape's tables takes a tenth of a second. Past this many different ones, each waits for its turn."""


class Progress(NamedTuple):
    """How far a run is.

    Attributes:
        done: The samples that are written, in fractions.
        total: All its samples.
        text: One text as it stands, in whole characters.
    """

    done: float
    total: int
    text: str


ProgressFn = Callable[[Progress], None]


class Run:
    """Writes each prompt once with each of the `variants` of its options.

    Every request is made and checked before anything is written. `wants_scores` is the scheduler's.
    """

    def __init__(
        self,
        planner: Planner,
        prompts: object,
        variants: Sequence[Mapping[str, object]] = ({},),
        wants_scores: bool = True,
    ) -> None:
        self.planner = planner
        self.prompts = listed_prompts(prompts)
        require(self.prompts, "Give one or more prompts, each a string.")
        self._variants = variants
        self._wants_scores = wants_scores

    def request(self, place: int) -> Request:
        """Makes the request at a place."""
        index, variant = divmod(place, len(self._variants))
        name = f"Prompt {index + 1}" if len(self.prompts) > 1 else ""
        return self.planner.request(self.prompts[index], index, name, **self._variants[variant])

    @functools.cached_property
    def requests(self) -> list[Request]:
        """All its requests, in order."""
        requests = [self.request(place) for place in range(len(self.prompts) * len(self._variants))]
        options = self.planner.options
        if options.inflect or options.in_order:
            require(any(request.spec.rules.required for request in requests), NOTHING_REQUIRED)
        return requests

    @property
    def total(self) -> int:
        """How many samples it writes, before any are ranked."""
        return sum(request.spec.samples for request in self.requests)

    def samples(self, on_progress: ProgressFn | None = None, first: int = 0, skipped: int = 0) -> Iterator[Sample]:
        """Yields the finished samples in order. The arguments are those of `pieces`."""
        return (piece.sample for piece in self.pieces(on_progress, first, skipped) if piece.sample)

    def pieces(
        self, on_progress: ProgressFn | None = None, first: int = 0, skipped: int = 0, streams: bool = False
    ) -> Iterator[Piece]:
        """Runs the requests from `first` on, less the results of that one that are `skipped`.

        Last pieces come in order. A resumed run has the batch size of an unbroken one, and so the same rounding.
        """
        self._check_rules(self.requests[first:])
        kinds = {_kind_of(request) for request in self.requests}
        expected = self.total if len(kinds) == 1 else 0
        scheduler = Scheduler(self.planner, streams=streams, wants_scores=self._wants_scores, expected=expected)
        queue = _Queue(scheduler, self.requests, first, skipped, self.planner.options.batch_size)
        queue.top_up()  # Before the first piece is asked for, so that a refusal comes from this call.
        return queue.pieces(on_progress, self.total)

    def _check_rules(self, requests: Sequence[Request]) -> None:
        """Refuses rules that cannot be met. Tables are built now only where the length might be too short."""
        shapes: set[Shape] = set()
        for place, request in enumerate(requests):
            rules = request.spec.rules
            if rules.shape and len(shapes) < _SHAPES_CHECKED_FIRST:
                shapes.add(rules.shape)
            if rules.shape and rules.shape.has_excerpts and place >= _SHAPES_CHECKED_FIRST:
                continue
            if rules == Rules() or (rules.shape and rules.shape not in shapes):
                continue
            with explained(request.name):
                if rules.choices:
                    Choosing(request)
                elif not self.planner.compiler.is_ample(rules, request.length):
                    self.planner.compiler.compile_within(request.length, rules, request.prompt.context)


def _kind_of(request: Request) -> Hashable:
    """Requests of one kind are likely to share a batch."""
    return request.set_by_row, sizes.capacity_bucket(request.prompt.positions + request.length)


class _Results:
    """Puts one request's last pieces in order. Ranked ones all come in one step, best first."""

    def __init__(self, request: Request, skipped: int) -> None:
        self._samples = request.spec.samples
        self._is_ranked = request.spec.keep is not None
        self.first_sample = 0 if self._is_ranked else skipped
        self._next = skipped
        self._pieces: dict[int, Piece] = {}
        self._added = 0

    def add(self, piece: Piece) -> int:
        """Takes a last piece, and returns how many samples it accounts for."""
        self._pieces[self._added if self._is_ranked else piece.sample_index] = piece
        self._added += 1
        if self._is_ranked:
            return self._samples if self._added == 1 else 0
        return 1

    def due(self) -> Iterator[Piece]:
        """Yields the pieces that nothing comes before."""
        while self._next in self._pieces:
            yield self._pieces.pop(self._next)
            self._next += 1

    @property
    def is_over(self) -> bool:
        return self._added > 0 if self._is_ranked else self._next >= self._samples


class _Queue:
    """Feeds requests to the scheduler as it has room for them, and puts their results in order."""

    def __init__(
        self, scheduler: Scheduler, requests: Sequence[Request], first: int, skipped: int, batch_size: int | None
    ) -> None:
        self._scheduler = scheduler
        self._upcoming = collections.deque(requests[first:])
        self._skipped = skipped
        self._rows_ahead = _BATCHES_AHEAD * max(sizes.most_rows(), batch_size or 0)
        self._open: dict[int, _Results] = {}
        self._done = sum(request.spec.samples for request in requests[:first])

    def top_up(self) -> None:
        """Submits more requests. After one with a new shape the others wait a step, so that texts come meanwhile."""
        while self._upcoming and self._scheduler.waiting_rows < self._rows_ahead and len(self._open) < _MOST_UNPRINTED:
            request = self._upcoming.popleft()
            results = _Results(request, self._skipped)
            self._open[self._scheduler.submit(request, results.first_sample)] = results
            self._done += results.first_sample
            self._skipped = 0
            if self._upcoming and self._upcoming[0].spec.rules.shape not in (None, request.spec.rules.shape):
                return

    def pieces(self, on_progress: ProgressFn | None, total: int) -> Iterator[Piece]:
        """Steps until every request is over."""
        while self._open:
            for piece in self._scheduler.step():
                if piece.sample is None:
                    yield piece
                else:
                    self._done += self._open[piece.request].add(piece)
            if on_progress is not None:
                on_progress(self._progress(total))
            yield from self._due()
            self.top_up()

    def _due(self) -> Iterator[Piece]:
        while self._open:
            ticket, results = next(iter(self._open.items()))
            yield from results.due()
            if not results.is_over:
                return
            del self._open[ticket]

    def _progress(self, total: int) -> Progress:
        rows = self._scheduler.rows
        text = rows[0].request.prompt.text + rows[0].settled() if rows else ""
        return Progress(self._done + self._scheduler.unranked + sum(row.share_done for row in rows), total, text)
