"""Tries each label of a guide on fresh texts, and finds the strength that it needs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxctrl.evaluation.metrics.side_effects import planted_words
from jaxctrl.evaluation.sweep import Change, Point, Sweep, sweep
from jaxctrl.io.results import Result
from jaxctrl.targets.guides.file import Guide
from jaxctrl.training.guides.judges import REAL_SHARE, Judge
from jaxctrl.training.guides.own_texts import TRIAL_TEXTS, Tried, Writer
from jaxctrl.training.guides.progress import STEERING, WRITING, Progress
from jaxctrl.training.guides.work_folder import WorkFolder

_STRENGTHS = (0.5, 0.7, 1.0, 1.4, 2.0)
_FIRST = _STRENGTHS.index(1.0)
_MOST_STRENGTHS = 3
_SHARE_TO_WIN = 0.9
"""Of the texts that would lack the label without steering."""

_SHARE_OF_THE_BUDGET = 0.78
_LEAST_GAIN = 0.1
_LEAST_SHIFT = 0.3
"""Of the judge's scores, in standard deviations of the plain texts'."""

_SHOWN_TEXTS = 3
_SEEDS_OF_THE_SEARCH = 10**6
_SEEDS_OF_THE_REPORT = 2 * 10**6


class GuideTrial(Result):
    """What one label did to one model's texts, with other draws than those that set its strength.

    Attributes:
        before: The share of plain texts that have the label, by the judge.
        after: The same of steered texts.
        nats: What a steered text cost, on average.
        strength: What the recipe's own strength was multiplied by. In the saved guide, that is a strength of 1.
        steers: The share clearly rose, or is that of real texts. For a label to avoid, it clearly fell.
        moves: The judge's scores clearly changed that way, if not enough to pass.
        planted_words: The words that rose most, with the rise in the share of texts that have each.
        texts: The first few steered texts, each after another prompt.
    """

    model: str
    label: str
    before: float
    after: float
    nats: float
    strength: float
    steers: bool
    moves: bool
    planted_words: dict[str, float]
    texts: list[str]


class Trials(NamedTuple):
    """Writes after the `prompts` as `generate` does by default, and judges the texts."""

    writer: Writer
    prompts: Sequence[str]
    judge: Judge
    folder: WorkFolder
    progress: Progress

    @staticmethod
    def expect(progress: Progress, writer: Writer, labels: int, sets_strength: bool) -> None:
        """Adds the most that the trials of so many labels can take."""
        progress.expect(writer.pretrained, (1 + sets_strength) * TRIAL_TEXTS, WRITING)
        progress.expect(writer.pretrained, labels * (1 + sets_strength * _MOST_STRENGTHS) * TRIAL_TEXTS, STEERING)

    def strengths(self, guide: Guide) -> list[float]:
        """Finds, for each label, the least strength at which most texts have it, or the most that is affordable."""
        writer = self.writer._replace(seed=self.writer.seed + _SEEDS_OF_THE_SEARCH)
        plain = self._written(writer)
        guided = [writer._replace(guide=guide, label=label) for label in guide.labels]
        return [self._strength(each, index, plain) for index, each in enumerate(guided)]

    def reports(self, guide: Guide, strengths: Sequence[float], avoided: int | None = None) -> list[GuideTrial]:
        """Tries each label at its strength. A guide of one label to avoid is judged by the judge's label `avoided`."""
        writer = self.writer._replace(seed=self.writer.seed + _SEEDS_OF_THE_REPORT)
        plain = self._written(writer)
        reports = []
        for index, (label, strength) in enumerate(zip(guide.labels, strengths, strict=True)):
            guided = writer._replace(guide=guide, label=label, strength=strength if avoided is None else -strength)
            reports.append(self._report(guided, index if avoided is None else avoided, plain))
        return reports

    def _strength(self, writer: Writer, index: int, plain: Sequence[Tried]) -> float:
        wanted_share = 1 - (1 - _SHARE_TO_WIN) * (1 - float(self._verdicts(plain, plain, index).mean()))
        limit = _SHARE_OF_THE_BUDGET * writer.trial_budget

        def measure(strengths: Sequence[float]) -> list[Point]:
            written = [self._written(writer._replace(strength=each)) if each else plain for each in strengths]
            return [
                Point(strength, self._verdicts(texts, plain, index).tolist(), [each.nats for each in texts])
                for strength, texts in zip(strengths, written, strict=True)
            ]

        def is_enough(point: Point) -> bool:
            return _share(point) >= wanted_share or point.mean_nats > limit

        def schedule(points: Sequence[Point]) -> list[float]:
            """Goes up the strengths or down them, until it has passed the one that is just enough."""
            if not points:
                return [_STRENGTHS[_FIRST]]
            place = _FIRST + len(points) * (-1 if is_enough(points[0]) else 1)
            has_passed = is_enough(points[-1]) != is_enough(points[0])
            return [] if has_passed or len(points) == _MOST_STRENGTHS else [_STRENGTHS[place]]

        swept = sweep(measure, schedule)
        self.progress.advance(writer.pretrained, (_MOST_STRENGTHS - len(swept.points)) * TRIAL_TEXTS, STEERING)
        return _just_enough(swept, wanted_share, limit)

    def _report(self, writer: Writer, index: int, plain: Sequence[Tried]) -> GuideTrial:
        steered = self._written(writer)
        sign = np.sign(writer.strength)
        before, after = (self._verdicts(texts, plain, index) for texts in (plain, steered))
        old, new = (sign * self._scores(texts, index) for texts in (plain, steered))
        has_gained = Change.between((sign * before).tolist(), (sign * after).tolist()).is_clear_gain(_LEAST_GAIN)
        moves = Change.between(old.tolist(), new.tolist()).is_clear_gain(_LEAST_SHIFT * old.std())
        of_other_prompts = steered[:: len(steered) // len(self.prompts)]
        return GuideTrial(
            model=writer.pretrained.name,
            label=writer.label,
            before=float(before.mean()),
            after=float(after.mean()),
            nats=float(np.mean([each.nats for each in steered])),
            strength=abs(writer.strength),
            steers=bool(has_gained or (moves and sign > 0 and after.mean() >= REAL_SHARE)),
            moves=bool(moves or has_gained),
            planted_words=planted_words([each.continuation for each in steered], [each.continuation for each in plain]),
            texts=[each.text for each in of_other_prompts[:_SHOWN_TEXTS]],
        )

    def _written(self, writer: Writer) -> list[Tried]:
        key = ("trial", writer.pretrained.fingerprint, writer.seed, writer.label, writer.strength)
        texts = self.folder.kept(list[Tried], key, lambda: writer.tried(self.prompts))
        self.progress.advance(writer.pretrained, TRIAL_TEXTS, STEERING if writer.guide else WRITING)
        return texts

    def _scores(self, texts: Sequence[Tried], index: int) -> np.ndarray:
        return self.judge.rate([each.continuation for each in texts])[:, index]

    def _verdicts(self, texts: Sequence[Tried], plain: Sequence[Tried], index: int) -> np.ndarray:
        scores = self._scores(texts, index)
        if self.judge.thresholds is None:
            return (scores > np.median(self._scores(plain, index))).astype(float)
        return (scores >= self.judge.thresholds[index]).astype(float)


def _just_enough(swept: Sweep, wanted_share: float, most_nats: float) -> float:
    """Interpolates to where the share is reached or the nats run out. A label that gains nothing stays at 1."""
    points = [swept.plain, *sorted(swept.points, key=lambda point: point.strength)]
    strengths = [point.strength for point in points]

    def first_reaching(level: float, values: Sequence[float]) -> float:
        last = next((place for place, value in enumerate(values) if value >= level), None)
        if last is None:
            return strengths[-1]
        pair = slice(max(last - 1, 0), last + 1)
        return float(np.interp(level, values[pair], strengths[pair]))

    shares = list(map(_share, points))
    wanted = max(first_reaching(wanted_share, shares), _STRENGTHS[0]) if max(shares) > shares[0] else 1.0
    return round(min(wanted, first_reaching(most_nats, [point.mean_nats for point in points])), 2)


def _share(point: Point) -> float:
    return float(np.mean(np.array(point.scores)))
