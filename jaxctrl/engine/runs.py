"""The loop over the engine that every command shares: many requests in, and their samples out in order."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxctrl.constraints.rules import NOTHING_REQUIRED, Rules
from jaxctrl.engine import sizes
from jaxctrl.engine.choosing import Choosing
from jaxctrl.engine.engine import Engine
from jaxctrl.engine.samples import Piece, Sample
from jaxctrl.errors import require
from jaxctrl.requests.planner import Planner, explained
from jaxctrl.requests.prompts import listed_prompts
from jaxctrl.requests.spec import Request

_BATCHES_AHEAD = 8
"""How many batches' worth of rows may wait, so that a long text does not leave the other slots idle."""

_MOST_UNPRINTED = 4096


class Progress(NamedTuple):
    """Samples done, in fractions, out of all; and one text as it stands, in whole characters."""

    done: float
    total: int
    text: str


ProgressFn = Callable[[Progress], None]


class Run:
    """Each prompt, once with each of the `variants` of its options. All are checked before anything is written.

    A request is made again when its turn comes, so that only those in flight are held in memory.
    """

    def __init__(self, planner: Planner, prompts: Any, variants: Sequence[Mapping[str, Any]] = ({},)) -> None:
        self.planner = planner
        self.prompts = listed_prompts(prompts)
        self._variants = variants
        require(self.prompts, "Give one or more prompts, each a string.")
        self.count = len(self.prompts) * len(variants)
        self.sizes: list[int] = []
        self._is_uniform = True

    def request(self, place: int) -> Request:
        index, variant = divmod(place, len(self._variants))
        name = f"Prompt {index + 1}" * (len(self.prompts) > 1)
        return self.planner.request(self.prompts[index], index, name, **self._variants[variant])

    def check(self, first: int = 0) -> "Run":
        """Tables are built now only for the requests, from `first` on, whose length might be too short."""
        kinds = set()
        self.sizes = []
        has_required = False
        for place in range(self.count):
            request = self.request(place)
            config = request.config
            prompt = request.prompt
            self.sizes.append(request.samples)
            has_required |= bool(config.rules.required)
            kinds.add((tuple(config.given), sizes.capacity_bucket(prompt.positions + request.length)))
            if place < first or config.rules == Rules():
                continue
            with explained(request.name):
                if config.rules.choices:
                    Choosing(request)
                elif not self.planner.compiler.is_ample(config.rules, request.length):
                    self.planner.compiler.compile_within(
                        request.length, config.rules, prompt.text, prompt.is_open, prompt.healed
                    )
        require(has_required or not any(map(self.planner.given.get, ("inflect", "in_order"))), NOTHING_REQUIRED)
        self._is_uniform = len(kinds) == 1
        return self

    def samples(self, on_progress: ProgressFn | None = None, first: int = 0, skipped: int = 0) -> Iterator[Sample]:
        return (piece.sample for piece in self.pieces(on_progress, first, skipped) if piece.sample)

    def pieces(
        self, on_progress: ProgressFn | None = None, first: int = 0, skipped: int = 0, streams: bool = False
    ) -> Iterator[Piece]:
        """From the request at `first` on, less the results of that one that are `skipped`.

        Last pieces come in order. A resumed run has the batch size of an unbroken one, and so the same rounding.
        """
        total = sum(self.sizes or self.check(first).sizes)
        engine = Engine.of(self.planner, streams, expected=total if self._is_uniform else 0)
        order = collections.deque[_Results]()
        upcoming = iter(range(first, self.count))
        results: dict[int, _Results] = {}

        def top_up() -> None:
            ahead = _BATCHES_AHEAD * max(sizes.most_rows(), self.planner.given.get("batch_size") or 0)
            while (
                engine.waiting_rows < ahead
                and len(order) < _MOST_UNPRINTED
                and (place := next(upcoming, None)) is not None
            ):
                order.append(own := _Results(self.request(place), skipped if place == first else 0))
                results[engine.enqueue(own.request, own.first_sample)] = own

        def loop() -> Iterator[Piece]:
            done = sum(self.sizes[:first]) + (order[0].first_sample if order else 0)
            while order:
                for piece in engine.step():
                    if piece.sample is None:
                        yield piece
                    else:
                        done += results[piece.request].add(piece)
                if on_progress is not None:
                    rows = engine.rows
                    text = rows[0].request.prompt.text + rows[0].settled() if rows else ""
                    on_progress(Progress(done + engine.unranked + sum(row.share_done for row in rows), total, text))
                while order:
                    yield from order[0].due()
                    if not order[0].is_over:
                        break
                    order.popleft()
                    del results[next(iter(results))]
                top_up()

        top_up()
        return loop()


class _Results:
    """Puts one request's last pieces in order. Ranked ones all come in one step, best first."""

    def __init__(self, request: Request, skipped: int) -> None:
        self.request = request
        self._is_ranked = request.config.settings.output["keep"] is not None
        self.first_sample = 0 if self._is_ranked else skipped
        self._next = skipped
        self._pieces: dict[int, Piece] = {}
        self._added = 0

    def add(self, piece: Piece) -> int:
        """Returns how many samples it accounts for."""
        self._pieces[self._added if self._is_ranked else piece.sample_index] = piece
        self._added += 1
        return self.request.samples * (self._added == 1) if self._is_ranked else 1

    def due(self) -> Iterator[Piece]:
        while self._next in self._pieces:
            yield self._pieces.pop(self._next)
            self._next += 1

    @property
    def is_over(self) -> bool:
        return self._added > 0 if self._is_ranked else self._next >= self.request.samples
