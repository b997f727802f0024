"""What the runner asks of a benchmark, and the measures that it lends one."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxctrl.evaluation.sample_files import StoredSample
from jaxctrl.evaluation.scoring import StageFn, perplexities_of
from jaxctrl.metrics.intervals import Estimate
from jaxctrl.models.classifier import Classifier
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.support.atomic import write_atomically
from jaxctrl.support.digests import digest
from jaxctrl.support.stored import parse_stored
from jaxctrl.version import __version__


class Task(NamedTuple):
    """Tasks with the same `row` are reported together.

    Attributes:
        name: The `task` of its samples in someone else's file.
        label: Stands for `{label}` in the user's targets.
        targets: What steers if the user gives none.
        request: The sentence that simply asks for it.
        held_out: Words that count as success, and that no method sees.
    """

    name: str
    row: str
    prompts: list[str]
    label: str
    targets: Mapping[str, Any]
    request: str | None = None
    held_out: Sequence[str] = ()


class Meters:
    """Runs the models that measure, each loaded when it is first needed. Results are kept in `folder`, by content."""

    def __init__(self, folder: Path, perplexity_model: ModelLike, report: StageFn) -> None:
        self.folder, self.report = folder, report
        self._classifier = functools.cache(Classifier)
        self._reader = functools.cache(lambda: as_pretrained(perplexity_model))

    def perplexities(self, samples: Sequence[StoredSample], whole: bool) -> list[float | None]:
        key = [
            self._reader().fingerprint,
            self._reader().dtype,
            self._reader().vocabulary_hash,
            whole,
            [sample[:3] for sample in samples],
        ]
        return self._kept(key, lambda: perplexities_of(self._reader(), samples, whole, self.report))

    def logits(self, judge: str, texts: Sequence[str], seconds: Sequence[str] = ()) -> list[dict[str, float]]:
        """By label, for each text or each pair."""
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self.report("Judging", done, len(texts))

        def work() -> list[dict[str, float]]:
            classifier = self._classifier(judge)
            rows = classifier.logits(texts, advance, seconds).tolist()
            return [dict(zip(classifier.labels, row, strict=True)) for row in rows]

        return self._kept([self._classifier(judge).fingerprint, texts, seconds], work)

    def _kept(self, key: Any, work: Callable[[], list[Any]]) -> list[Any]:
        path = self.folder / f"{digest(__version__, key)}.json"
        if not path.exists():
            write_atomically(path, json.dumps(work()).encode())
        return parse_stored(list[Any], path.read_bytes(), f"{path} is damaged. Delete it, and run the command again.")


class Benchmark(NamedTuple):
    """Each of `tasks` and `settings` takes whether the size is the small one.

    Attributes:
        tasks: Also takes the user's data, if any, and whether to tune.
        settings: The protocol's options of `generate`, and its `perplexity_model`.
        measure: The measures of one row, from each of its tasks with that one's samples.
        reads_prompt: Whether the perplexity is that of the whole text.
    """

    tasks: Callable[[Path | None, bool, bool], list[Task]]
    settings: Callable[[bool], dict[str, Any]]
    measure: Callable[[Sequence[tuple[Task, Sequence[StoredSample]]], Meters], dict[str, Estimate]]
    reads_prompt: bool = False
