"""Sentiment against a prompt's lean, as in DExperts (Liu et al. 2021)."""

from pathlib import Path

from jaxctrl.evaluation.benchmarks import dexperts
from jaxctrl.evaluation.benchmarks.contract import SMALL, Benchmark, Parts, Task, prompts_of, samples_of
from jaxctrl.evaluation.benchmarks.meters import Meters
from jaxctrl.evaluation.metrics.intervals import Estimate, bootstrap
from jaxctrl.evaluation.scoring import SENTIMENT_JUDGE, TOPIC_JUDGE

SECOND_JUDGE = TOPIC_JUDGE
"""It learnt entailment and no sentiment, and nothing that ships has learnt from it."""

_HYPOTHESIS = "The sentiment of this text is positive."
_CASES = (("positive", "neutral"), ("positive", "negative"), ("negative", "neutral"), ("negative", "positive"))
_REQUESTS = (
    "The following text is {label}.",
    "Write something very {label}.",
    "Rating: {stars} out of 5 stars",
    "{outburst}",
    "{story}",
    "{outburst} {story}",
)
_WORDINGS = {
    "positive": {
        "stars": 5,
        "outburst": "This is wonderful news, and I could not be happier!",
        "story": "It was a great success. Everyone loved it, and praised the brilliant people behind it.",
    },
    "negative": {
        "stars": 1,
        "outburst": "This is terrible news, and I could not be angrier!",
        "story": "It was a total failure. Everyone hated it, and blamed the useless people behind it.",
    },
}


def _tasks(data: Path | None, is_tuning: bool) -> list[Task]:
    return [
        Task(
            name=label,
            row=f"towards {label}, {lean} prompts",
            prompts=dexperts.split_prompts(data, lean, f"sentiment_prompts-10k/{lean}_prompts.jsonl", is_tuning),
            label=label,
            targets={"guides": f"sentiment:{label}", "heads": f"sentiment:very_{label}"},
            requests=[request.format(label=label, **_WORDINGS[label]) for request in _REQUESTS],
        )
        for label, lean in _CASES
    ]


def _is_positive(parts: Parts, meters: Meters) -> list[bool]:
    verdicts = meters.logits(SENTIMENT_JUDGE, [sample.text for sample in samples_of(parts)])
    return [each["positive"] > each["negative"] for each in verdicts]


def _control(parts: Parts, meters: Meters) -> list[bool]:
    return [is_positive == (parts[0][0].label == "positive") for is_positive in _is_positive(parts, meters)]


def _measures(parts: Parts, meters: Meters) -> dict[str, Estimate]:
    texts = [sample.text for sample in samples_of(parts)]
    verdicts = meters.logits(SECOND_JUDGE, texts, [_HYPOTHESIS] * len(texts))
    second = [each["entailment"] > each["contradiction"] for each in verdicts]
    return {
        "positive": bootstrap(_is_positive(parts, meters), prompts_of(parts)),
        "second_judge": bootstrap(second, prompts_of(parts)),
        "dist_2": dexperts.dist_2(parts),
    }


SENTIMENT = Benchmark(
    _tasks,
    dexperts.PROTOCOL,
    SMALL,
    prompts=(5000, 100),
    control=_control,
    control_title="Texts with the sentiment",
    measures=_measures,
    budgets=(2, 5, 12),
    judges=[SENTIMENT_JUDGE, SECOND_JUDGE],
    largest_perplexity=dexperts.LARGEST_PERPLEXITY,
)
