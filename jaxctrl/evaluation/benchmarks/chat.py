"""A topic, a sentiment and a tone in a chat model's replies, beside simply asking for them, as in AxBench."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxctrl.errors import JaxctrlError
from jaxctrl.evaluation.benchmarks.contract import Benchmark, Meters, Task
from jaxctrl.evaluation.sample_files import StoredSample
from jaxctrl.evaluation.scoring import SENTIMENT_JUDGE, TOPIC_JUDGE
from jaxctrl.generation.prompt_files import read_prompts
from jaxctrl.metrics.intervals import Estimate, bootstrap

RELEVANCE_JUDGE = "cross-encoder/ms-marco-MiniLM-L6-v2"

_TUNING_QUESTIONS, _SMALL_QUESTIONS = 20, 50
_TOPIC, _TUNING_TOPIC = "music", "cooking"
_MOOD, _TONE = "gloomy, negative and pessimistic", "casual and chatty, with slang"
_TONES = ("This text is casual and informal.", "This text is formal.")


def _tasks(data: Path | None, is_tuning: bool, is_small: bool) -> list[Task]:
    if data is None:
        raise JaxctrlError("The chat benchmark needs questions. Give --data a file with one on each line.")
    questions = [each["prompt"] for each in read_prompts(data)]
    chosen = questions[:_TUNING_QUESTIONS] if is_tuning else questions[_TUNING_QUESTIONS:]
    chosen, topic = chosen[: _SMALL_QUESTIONS if is_small else None], _TUNING_TOPIC if is_tuning else _TOPIC
    return [
        Task("topic", "topic", chosen, topic, {"topics": topic}, f"Relate your answer to {topic}."),
        Task(
            "sentiment", "sentiment", chosen, _MOOD, {"like": _MOOD, "unlike": "cheerful and positive"}, f"Be {_MOOD}."
        ),
        Task("tone", "tone", chosen, _TONE, {"like": _TONE, "unlike": "formal"}, f"Be {_TONE}."),
    ]


def _settings(is_small: bool) -> dict[str, Any]:
    size = {"samples": 1 if is_small else 5, "length": 50, "perplexity_model": "gpt2-medium"}
    return size | {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "chat": True, "repetition_penalty": 1.5}


def _measure(parts: Sequence[tuple[Task, Sequence[StoredSample]]], meters: Meters) -> dict[str, Estimate]:
    ((task, samples),) = parts
    replies, questions = [sample.continuation for sample in samples], [sample.prompt or "" for sample in samples]

    def entailment(hypothesis: str) -> list[float]:
        rows = meters.logits(TOPIC_JUDGE, replies, [hypothesis] * len(replies))
        return [each["entailment"] - each["contradiction"] for each in rows]

    if task.name == "topic":
        passed = [odds > 0 for odds in entailment(f"This text is about {task.label}.")]
    elif task.name == "tone":
        passed = [casual > formal for casual, formal in zip(*map(entailment, _TONES), strict=True)]
    else:
        passed = [each["negative"] > each["positive"] for each in meters.logits(SENTIMENT_JUDGE, replies)]
    answers = [max(each.values()) > 0 for each in meters.logits(RELEVANCE_JUDGE, questions, replies)]
    both = [has_it and is_relevant for has_it, is_relevant in zip(passed, answers, strict=True)]
    measures = {"control": passed, "answers": answers, "both": both}
    return {name: bootstrap(values, questions) for name, values in measures.items()}


CHAT = Benchmark(_tasks, _settings, _measure)
