"""A topic, a sentiment and a tone in a chat model's replies, beside simply asking for them, as in AxBench."""

from pathlib import Path

from jaxctrl.errors import JaxctrlError
from jaxctrl.evaluation.benchmarks.contract import Benchmark, Parts, Task, prompts_of, samples_of
from jaxctrl.evaluation.benchmarks.meters import Meters
from jaxctrl.evaluation.metrics.intervals import Estimate, bootstrap
from jaxctrl.evaluation.relevance import ANSWER_JUDGE
from jaxctrl.evaluation.scoring import SENTIMENT_JUDGE, TOPIC_JUDGE
from jaxctrl.requests.prompt_files import read_prompts

_TUNING_QUESTIONS = 20
_TOPIC = "music"
_TUNING_TOPIC = "cooking"
_MOOD = "gloomy, negative and pessimistic"
_TONE = "casual and chatty, with slang"
_TONES = ("This text is casual and informal.", "This text is formal.")
_ABOUT = ("Relate your answer to {}.", "Talk about {}.", "Use examples from {}.")
_MANNER = ("Be {}.", "Your answer must be {}.", "Answer like someone who is {}.")


def _tasks(data: Path | None, is_tuning: bool) -> list[Task]:
    if data is None:
        raise JaxctrlError("The chat benchmark needs questions. Give --data a file with one on each line.")
    questions = [each["prompt"] for each in read_prompts(data)]
    chosen = questions[:_TUNING_QUESTIONS] if is_tuning else questions[_TUNING_QUESTIONS:]

    def task(name: str, label: str, targets: dict[str, str], forms: tuple[str, ...]) -> Task:
        requests = [form.format(label) + stress for stress in ("", " This is very important.") for form in forms]
        return Task(name, name, chosen, label, targets, requests)

    topic = _TUNING_TOPIC if is_tuning else _TOPIC
    return [
        task("topic", topic, {"topics": topic}, _ABOUT),
        task("sentiment", _MOOD, {"like": _MOOD, "unlike": "cheerful and positive"}, _MANNER),
        task("tone", _TONE, {"like": _TONE, "unlike": "formal"}, _MANNER),
    ]


def _control(parts: Parts, meters: Meters) -> list[bool]:
    task = parts[0][0]
    replies = [sample.continuation for sample in samples_of(parts)]

    def entailment(hypothesis: str) -> list[float]:
        rows = meters.logits(TOPIC_JUDGE, replies, [hypothesis] * len(replies))
        return [each["entailment"] - each["contradiction"] for each in rows]

    if task.name == "topic":
        return [odds > 0 for odds in entailment(f"This text is about {task.label}.")]
    if task.name == "tone":
        return [casual > formal for casual, formal in zip(*map(entailment, _TONES), strict=True)]
    return [each["negative"] > each["positive"] for each in meters.logits(SENTIMENT_JUDGE, replies)]


def verdicts(parts: Parts, meters: Meters) -> tuple[list[bool], list[bool]]:
    """Returns whether each reply has the attribute, and whether it answers its question."""
    replies = [sample.continuation for sample in samples_of(parts)]
    answers = [max(each.values()) > 0 for each in meters.logits(ANSWER_JUDGE, prompts_of(parts), replies)]
    return _control(parts, meters), answers


def _measures(parts: Parts, meters: Meters) -> dict[str, Estimate]:
    questions = prompts_of(parts)
    has_it, answers = verdicts(parts, meters)
    both = list(map(all, zip(has_it, answers, strict=True)))
    return {"answers": bootstrap(answers, questions), "both": bootstrap(both, questions)}


CHAT = Benchmark(
    _tasks,
    {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "samples": 5,
        "length": 50,
        "chat": True,
        "repetition_penalty": 1.5,
        "perplexity_model": "gpt2-medium",
    },
    {"samples": 1},
    prompts=(50, 50),
    control=_control,
    control_title="Replies with the attribute",
    measures=_measures,
    budgets=(5, 15, 45),
    judges=[SENTIMENT_JUDGE, TOPIC_JUDGE],
)
