"""The targets. Each compares two cases of one run, so that it carries between machines."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from benchmarks.cases import FIRST_TOKEN, RANKING


class Ratio(NamedTuple):
    """`scale` times a measure of one case, over that of another if there is one."""

    work: str
    measure: str
    case: str
    over: str | None
    target: float
    scale: float = 1.0
    at_least: bool = False

    def values(self, results: Mapping[str, Sequence[Mapping[str, Any]]]) -> list[float]:
        """One for each round."""
        above = [result[self.measure] for result in results.get(self.case, [])]
        below = [result[self.measure] for result in results.get(self.over, [])] if self.over else [1.0] * len(above)
        return [self.scale * top / bottom for top, bottom in zip(above, below, strict=False)]


def _exact(task: str, rows: int, target: float) -> Ratio:
    work = f"Exact {task}, {rows} rows: times faster than the authors' way"
    return Ratio(work, "step_seconds", f"{task}/torch-authors/1", f"{task}/jaxctrl/{rows}", target, rows, True)


def _batched(rows: int, target: float) -> Ratio:
    work = f"Exact topic, {rows} row(s): times faster than the same algorithm batched in PyTorch"
    return Ratio(work, "step_seconds", f"topic/torch-batched/{rows}", f"topic/jaxctrl/{rows}", target, at_least=True)


def _plain(rows: int, peer: str, name: str, target: float) -> Ratio:
    return Ratio(
        f"Plain sampling, {rows} row(s), over {name}",
        "step_seconds",
        f"plain/jaxctrl/{rows}",
        f"plain/{peer}/{rows}",
        target,
    )


_WARM, _COLD, _THEIRS = FIRST_TOKEN
_GAN = "adversarial/jaxctrl/128"
_TORCH_GAN = "adversarial/torch/128"
RATIOS = [
    _batched(1, 2.2),
    _batched(10, 4),
    _batched(32, 2.3),
    _exact("topic", 10, 20),
    _exact("topic", 32, 28),
    _exact("sentiment", 10, 13),
    Ratio("First steered token, warm, over transformers' first plain token", "seconds", _WARM, _THEIRS, 0.35),
    Ratio("The same with nothing cached", "seconds", _COLD, _THEIRS, 1.2),
    Ratio("Share of the limit, 10 rows of 50 tokens", "share_of_limit", "topic/jaxctrl/10", None, 0.62, at_least=True),
    Ratio("The same at 500 tokens", "share_of_limit", "topic/jaxctrl/10/500", None, 0.45, at_least=True),
    Ratio("Ranking 10 plain samples by a head, over writing them", "ranking_share", RANKING, None, 0.05),
    _plain(1, "ctranslate2", "CTranslate2", 0.95),
    _plain(10, "ctranslate2", "CTranslate2", 0.6),
    _plain(10, "generate", "transformers' generate", 1),
    Ratio("bfloat16 over float32, one row", "step_seconds", "plain/bfloat16/1", "plain/jaxctrl/1", 1.2),
    Ratio("Peak memory of plain sampling, 10 rows, GB", "peak_bytes", "plain/jaxctrl/10", None, 2.3, 1e-9),
    Ratio("MaskGAN's adversarial iteration over PyTorch's: time", "step_seconds", _GAN, _TORCH_GAN, 0.85),
    Ratio("The same: memory", "peak_bytes", _GAN, _TORCH_GAN, 1.25),
    Ratio("A step of finetune over PEFT's", "step_seconds", "finetune/jaxctrl/8", "finetune/peft/8", 1),
]
CASE_NAMES = {name for ratio in RATIOS for name in (ratio.case, ratio.over) if name}


def table(results: Mapping[str, Sequence[Mapping[str, Any]]], has_bfloat16: bool) -> Iterator[str]:
    yield "| Work | Median | Range | Target | Met |\n|---|---|---|---|---|"
    for ratio in RATIOS:
        if values := ratio.values(results):
            median = statistics.median(values)
            target = 0.9 if has_bfloat16 and "bfloat16" in ratio.case else ratio.target
            is_met = median >= target if ratio.at_least else median <= target
            spread = f"{min(values):.3g} to {max(values):.3g}"
            bound = f"At {'least' if ratio.at_least else 'most'} {target}"
            yield f"| {ratio.work} | {median:.3g} | {spread} | {bound} | {'Yes' if is_met else 'No'} |"
