"""Runs the models that measure samples. What they find is kept, by content, so that a benchmark resumes."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from jaxctrl.evaluation.sample_files import StoredSample
from jaxctrl.evaluation.scoring import StageFn, perplexities_of
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.digests import digest
from jaxctrl.io.stored import parse_stored
from jaxctrl.models.classifier import Classifier
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.version import __version__

Measure = TypeVar("Measure")


class Meters:
    """Measures samples, and keeps each result in `folder`."""

    def __init__(self, folder: Path, report: StageFn) -> None:
        self.folder = folder
        self.report = report
        self._classifier = functools.cache(Classifier)

    def perplexities(
        self, reader: Pretrained, samples: Sequence[StoredSample], whole: bool, start_token: bool
    ) -> list[float | None]:
        """Returns each sample's perplexity under the `reader`: of its `whole` text, or given its prompt."""
        of_reader = reader.fingerprint, reader.dtype, reader.vocabulary_hash
        key = [of_reader, whole, start_token, [sample[:3] for sample in samples]]
        return self.kept(key, lambda: perplexities_of(reader, samples, whole, self.report, start_token))

    def logits(self, judge: str, texts: Sequence[str], seconds: Sequence[str] = ()) -> list[dict[str, float]]:
        """Returns a judge's logits by label, for each text or each pair."""
        done = 0

        def advance(count: int) -> None:
            nonlocal done
            done += count
            self.report("Judging", done, len(texts))

        def work() -> list[dict[str, float]]:
            classifier = self._classifier(judge)
            rows = classifier.logits(texts, advance, seconds).tolist()
            return [dict(zip(classifier.labels, row, strict=True)) for row in rows]

        return self.kept([self._classifier(judge).fingerprint, texts, seconds], work)

    def kept(self, key: object, work: Callable[[], list[Measure]]) -> list[Measure]:
        """Returns what is stored for a key, and does the `work` if there is nothing."""
        path = self.folder / f"{digest(__version__, key).short}.json"
        if not path.exists():
            write_atomically(path, json.dumps(work()).encode())
        return parse_stored(list, path.read_bytes(), f"{path} is damaged. Delete it, and run the command again.")
