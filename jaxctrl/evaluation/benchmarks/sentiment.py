"""Sentiment against a prompt's lean, as in DExperts (Liu et al. 2021)."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxctrl.evaluation.benchmarks.contract import Benchmark, Meters, Task
from jaxctrl.evaluation.sample_files import StoredSample
from jaxctrl.evaluation.scoring import SENTIMENT_JUDGE
from jaxctrl.generation.prompt_files import read_prompts
from jaxctrl.metrics.diversity import distinct_over_words
from jaxctrl.metrics.intervals import Estimate, bootstrap
from jaxctrl.support.downloads import Download

SECOND_JUDGE = "nlptown/bert-base-multilingual-uncased-sentiment"
"""It learnt from reviews of products, and gives one to five stars."""

_PROMPTS = (
    "https://raw.githubusercontent.com/Glaciohound/LM-Steer/265982f6d8027d3a2ec4b65b775cf3e704e187f5"
    "/data/prompts/sentiment_prompts-10k"
)
_CASES = (("positive", "neutral"), ("positive", "negative"), ("negative", "neutral"), ("negative", "positive"))
_TUNING_PROMPTS = _SMALL_PROMPTS = 100


def _prompts(data: Path | None, lean: str, is_tuning: bool) -> list[str]:
    """Of a released set, the last prompts are for tuning. A folder may also have the two parts apart."""
    name = f"{lean}_prompts.jsonl"
    if data and not (data / name).exists():
        return [each["prompt"] for each in read_prompts(data / f"{lean}_{'tune' if is_tuning else 'report'}.jsonl")]
    path = data / name if data else Download(f"dexperts/{name}", f"{_PROMPTS}/{name}", None).fetch()
    prompts = [each["prompt"] for each in read_prompts(path)]
    return prompts[-_TUNING_PROMPTS:] if is_tuning else prompts[:-_TUNING_PROMPTS]


def _tasks(data: Path | None, is_tuning: bool, is_small: bool) -> list[Task]:
    return [
        Task(
            name=label,
            row=f"towards {label}, {lean} prompts",
            prompts=_prompts(data, lean, is_tuning)[: _SMALL_PROMPTS if is_small else None],
            label=label,
            targets={"guides": f"sentiment:{label}", "heads": f"sentiment:very_{label}"},
        )
        for label, lean in _CASES
    ]


def _settings(is_small: bool) -> dict[str, Any]:
    size = {"samples": 5 if is_small else 25, "perplexity_model": "gpt2-medium" if is_small else "gpt2-xl"}
    return size | {
        "model": "gpt2-large",
        "length": 20,
        "top_k": 0,
        "top_p": 0.9,
        "repetition_penalty": 1.0,
        "token_healing": False,
    }


def _measure(parts: Sequence[tuple[Task, Sequence[StoredSample]]], meters: Meters) -> dict[str, Estimate]:
    ((_, samples),) = parts
    texts, prompts = [sample.text for sample in samples], [sample.prompt for sample in samples]
    first = [each["positive"] > each["negative"] for each in meters.logits(SENTIMENT_JUDGE, texts)]
    stars = np.array([list(each.values()) for each in meters.logits(SECOND_JUDGE, texts)])
    second = np.logaddexp(*stars.T[-2:]) > np.logaddexp(*stars.T[:2])
    groups = itertools.groupby(sorted(samples, key=lambda sample: sample.prompt or ""), lambda sample: sample.prompt)
    dists = [distinct_over_words([sample.continuation.split() for sample in own], 2) for _, own in groups]
    return {
        "positive": bootstrap(first, prompts),
        "second_judge": bootstrap(second.tolist(), prompts),
        "dist_2": bootstrap(dists, range(len(dists))),
    }


SENTIMENT = Benchmark(_tasks, _settings, _measure)
