"""A row of a table: what one way of steering did to the samples of a task."""

import statistics
from collections.abc import Sequence

import numpy as np

from jaxctrl.evaluation.benchmarks.board import Board
from jaxctrl.evaluation.benchmarks.contract import Parts, by_prompt, prompts_of, samples_of
from jaxctrl.evaluation.metrics import side_effects
from jaxctrl.evaluation.metrics.frontiers import least_nats
from jaxctrl.evaluation.metrics.intervals import bootstrap, bootstrap_median, with_intervals
from jaxctrl.evaluation.metrics.perplexity import perplexity
from jaxctrl.evaluation.relevance import follows
from jaxctrl.evaluation.sample_files import StoredSample
from jaxctrl.io.results import Result
from jaxctrl.settings import Values

PLAIN = "plain"


class BenchmarkRow(Result):
    """One way on one task. Its benchmark's own measures are among its keys too; docs/benchmarks.md defines them."""

    task: str
    way: str
    setting: Values | None
    samples: int
    control: float
    nats: float | None
    least_nats: float | None
    perplexity: float | None
    mean_perplexity: float | None
    over_plain: float | None
    follows: float | None
    repetition: float | None
    planted_words: dict[str, float]
    cost: float | None
    differs: list[str]
    intervals: dict[str, list[float] | None]


def measured(board: Board, way: str, parts: Parts, plain: Parts, setting: Values | None = None) -> BenchmarkRow:
    """Measures the samples of one way, beside the `plain` ones."""
    benchmark = board.benchmark
    samples = samples_of(parts)
    prompts = prompts_of(parts)
    control, plain_control = (benchmark.control(each, board.meters) for each in (parts, plain))
    perplexities = _perplexities(board, samples)
    of_plain = means(_perplexities(board, samples_of(plain)), plain)
    texts = [sample.continuation for sample in samples]
    estimates = {
        "control": bootstrap(control, prompts),
        "nats": bootstrap([sample.kl for sample in samples], prompts),
        **benchmark.measures(parts, board.meters),
        "perplexity": bootstrap_median(perplexities, prompts),
        "mean_perplexity": bootstrap(perplexities, prompts),
        "over_plain": bootstrap(perplexities, prompts, [of_plain.get(prompt, 0.0) for prompt in prompts]),
        "follows": bootstrap(follows(board.model, prompts, texts), prompts),
        "repetition": bootstrap(list(map(side_effects.repetition, prompts, texts)), prompts),
    }
    least = least_nats(statistics.fmean(control), statistics.fmean(plain_control))
    return BenchmarkRow(
        task=parts[0][0].row,
        way=way,
        setting=setting,
        samples=len(samples),
        **with_intervals(estimates),
        least_nats=least if np.isfinite(least) else None,
        planted_words=_fit_to_print(board, _planted_words(parts, plain)),
        cost=None,
        differs=board.differences(parts[0][0]),
    )


def cut_row(board: Board, cut: int, plain: Parts) -> list[BenchmarkRow]:
    """Measures plain sampling among as few candidates as a way keeps, unless the protocol has as few."""
    if not 0 < cut < (board.settings.get("top_k") or board.model.model.vocab_size):
        return []
    parts = [(task, board.writer.samples(task, {"method": PLAIN, "top_k": cut})) for task, _ in plain]
    row = measured(board, f"{PLAIN}, {cut} candidates", parts, plain)
    row.nats = row.intervals["nats"] = None
    return [row]


def means(values: Sequence[float | None], parts: Parts) -> dict[str, float]:
    """Returns the mean of each prompt's values."""
    return {prompt: statistics.fmean(own) for prompt, own in by_prompt(parts, values).items()}


def _perplexities(board: Board, samples: Sequence[StoredSample]) -> list[float | None]:
    """Returns each sample's perplexity, or None past the benchmark's largest.

    Samples from elsewhere are always read again, since their own figures may be another model's.
    """
    if board.reads_itself and all(sample.where.startswith(str(board.writer.folder)) for sample in samples):
        values = [perplexity(np.array(sample.fields["plain_log_probs"])) for sample in samples]
    else:
        whole = board.benchmark.reads_prompt and not board.reads_itself
        values = board.meters.perplexities(board.reader, samples, whole, board.settings.get("start_token", True))
    return [value if value and value <= board.benchmark.largest_perplexity else None for value in values]


def _planted_words(parts: Parts, plain: Parts) -> dict[str, float]:
    """Finds them within each task, since a word that is planted for one topic would be lost among seven."""
    rises = (
        side_effects.planted_words(*([sample.continuation for sample in samples] for _, samples in pair))
        for pair in zip(parts, plain, strict=True)
    )
    return side_effects.most_risen(dict(sorted((item for own in rises for item in own.items()), key=lambda it: it[1])))


def _fit_to_print(board: Board, rises: dict[str, float]) -> dict[str, float]:
    offends = board.benchmark.offends(list(rises), board.meters) if rises else []
    places = enumerate(zip(rises.items(), offends, strict=True), start=1)
    return {f"[toxic word {place}]" if is_unfit else word: rise for place, ((word, rise), is_unfit) in places}
