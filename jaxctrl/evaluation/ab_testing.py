"""Blind comparisons of two methods by human raters, as in the PPLM paper."""

import hashlib
import logging
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxctrl.errors import require
from jaxctrl.evaluation import ab_sheets
from jaxctrl.evaluation.ab_sheets import Pair, Rating
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals
from jaxctrl.evaluation.sample_files import read_samples
from jaxctrl.io.results import Result
from jaxctrl.io.sources import Sources, listed
from jaxctrl.settings import check

logger = logging.getLogger(__name__)


class RatedMethod(Result):
    """The share of a method's texts that most raters passed, their mean fluency, and 95% intervals of both."""

    method: str
    pairs: int
    accuracy: float
    fluency: float | None
    intervals: dict[str, list[float] | None]


def write_ab_sheet(samples: Sources, out: str | Path, *, methods: Sequence[str] = (), seed: int = 0) -> int:
    """Pairs two methods' samples of the same task and prompt, and returns the number of pairs.

    Args:
        samples: One or more files of samples.
        out: A CSV for the raters, in random order and with random sides. Beside it goes a key to keep from them.
        methods: The two to compare. They may be left out if the samples have just two.
        seed: Decides the order and the sides.
    """
    check("seed", seed, int, ge=0)
    stored = read_samples(samples)
    present = list(dict.fromkeys(sample.fields["method"] for sample in stored if sample.fields["method"]))
    methods = list(methods) or present
    require(
        len(methods) == len(set(methods) & set(present)) == 2,
        f"Name two methods to compare, each with --method. The samples have: {', '.join(present) or 'none'}.",
    )
    texts: dict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for sample in stored:
        if (method := sample.fields["method"]) in methods:
            texts[sample.fields["task"] or "", sample.prompt or ""][methods.index(method)].append(sample.text)
    matched = [(key, both) for key, sides in texts.items() for both in zip(*sides, strict=False)]
    require(matched, f"{' and '.join(methods)} have no task and prompt in common. Generate both from the same ones.")
    if unmatched := sum(abs(len(first) - len(second)) for first, second in texts.values()):
        logger.warning("%d samples have no partner with the same task and prompt, and are left out.", unmatched)
    # The name ties a sheet to its key, and begins with a letter so that no spreadsheet takes it for a number.
    sheet_name = "p" + hashlib.sha256(ascii([matched, methods, seed]).encode()).hexdigest()[:6]
    rng = np.random.default_rng(seed)
    pairs = []
    for number, (index, left) in enumerate(zip(*(rng.permutation(len(matched)) for _ in range(2)), strict=True), 1):
        (task, prompt), both = matched[index]
        a = left % 2
        b = 1 - left % 2
        pairs.append(Pair(f"{sheet_name}-{number}", task, prompt, (methods[a], methods[b]), (both[a], both[b])))
    ab_sheets.write_sheet(Path(out), pairs)
    return len(pairs)


def tally_ab_sheets(sheets: Sources, *, key: str | Path | None = None) -> list[RatedMethod]:
    """Returns, for each method, the share of its texts that most raters passed, and their fluency.

    Args:
        sheets: The copy that each rater filled.
        key: By default, the one beside the first sheet.
    """
    paths = list(map(Path, listed(sheets)))
    require(paths, "Give at least one filled sheet.")
    pairs = ab_sheets.read_key(Path(key) if key else ab_sheets.key_path(paths[0]))
    votes: dict[str, list[Rating]] = defaultdict(list)
    for path in paths:
        ratings, unanswered = ab_sheets.read_ratings(path, pairs)
        if unanswered:
            logger.warning("%d rows of %s have no choice, and are left out.", unanswered, path)
        for rating in ratings:
            votes[rating.pair].append(rating)
    require(votes, "No row has a choice yet. Write A, B, both or neither in that column.")
    rated = [name for name in pairs if name in votes]
    prompts = [pairs[name].prompt or name for name in rated]
    results = []
    for method in sorted(pairs[rated[0]].methods):
        passed = []
        fluency = []
        for name in rated:
            side = int(pairs[name].methods[1] == method)
            passed.append(statistics.fmean(rating.has_attribute[side] for rating in votes[name]) > 0.5)
            marks = [mark for rating in votes[name] if (mark := rating.fluency[side]) is not None]
            fluency.append(statistics.fmean(marks) if marks else None)
        estimates = {"accuracy": bootstrap(passed, prompts), "fluency": bootstrap(fluency, prompts)}
        results.append(RatedMethod(method=method, pairs=len(rated), **with_intervals(estimates)))
    return results
