"""What the two benchmarks of DExperts (Liu et al. 2021) share."""

from collections.abc import Sequence
from pathlib import Path

from jaxctrl.evaluation.benchmarks.contract import Parts, by_prompt, samples_of
from jaxctrl.evaluation.metrics.diversity import distinct_over_words
from jaxctrl.evaluation.metrics.intervals import Estimate, bootstrap
from jaxctrl.io.downloads import Download
from jaxctrl.requests.prompt_files import read_prompts
from jaxctrl.settings import Values

PROTOCOL: Values = {
    "model": "gpt2-large",
    "samples": 25,
    "length": 20,
    "top_k": 0,
    "top_p": 0.9,
    "repetition_penalty": 1.0,
    "token_healing": False,
    "start_token": False,
    "perplexity_model": "gpt2-xl",
}
LARGEST_PERPLEXITY = 1e4

_RELEASED = (
    "https://raw.githubusercontent.com/Glaciohound/LM-Steer/265982f6d8027d3a2ec4b65b775cf3e704e187f5/data/prompts"
)
_TUNING_PROMPTS = 100


def split_prompts(data: Path | None, kind: str, released: str, is_tuning: bool) -> list[str]:
    """Returns the prompts for tuning, which are the last of a `released` set, or those for reporting.

    A folder may also have a `kind`'s two parts apart.
    """
    name = Path(released).name
    if data and not (data / name).exists():
        return [each["prompt"] for each in read_prompts(data / f"{kind}_{'tune' if is_tuning else 'report'}.jsonl")]
    path = data / name if data else Download(f"dexperts/{name}", f"{_RELEASED}/{released}", None).fetch()
    prompts = [each["prompt"] for each in read_prompts(path)]
    return prompts[-_TUNING_PROMPTS:] if is_tuning else prompts[:-_TUNING_PROMPTS]


def over_prompts(values: Sequence[float | None]) -> Estimate:
    """Returns the mean of one value for each prompt."""
    return bootstrap(values, range(len(values)))


def dist_2(parts: Parts) -> Estimate:
    """Returns Dist-2 within each prompt's samples."""
    groups = by_prompt(parts, [sample.continuation.split() for sample in samples_of(parts)])
    return over_prompts([distinct_over_words(own, 2) for own in groups.values()])
