"""Topics, scored by related words that no method has seen, as in FUDGE (Yang and Klein 2021)."""

import string
from collections.abc import Sequence
from pathlib import Path

from jaxctrl.evaluation.benchmarks.contract import SMALL, Benchmark, Parts, Task, prompts_of
from jaxctrl.evaluation.benchmarks.meters import Meters
from jaxctrl.evaluation.metrics.diversity import distinct_over_words
from jaxctrl.evaluation.metrics.intervals import Estimate, bootstrap
from jaxctrl.evaluation.scoring import PERPLEXITY_MODEL
from jaxctrl.io.downloads import Download
from jaxctrl.io.entries import join_entries
from jaxctrl.requests.prompt_files import read_prompts
from jaxctrl.targets.ordinary_text import ordinary_openings
from jaxctrl.targets.words.lists import read_word_list

_DATA = "https://raw.githubusercontent.com/yangkevin2/naacl-2021-fudge-controlled-generation/32c6089/topic_data"
_TOPICS = ("computers", "legal", "military", "politics", "religion", "science", "space")
_TUNING_TOPIC = "fantasy"
_TUNING_PROMPTS = 16
_OUR_TUNING_TOPICS = ("cooking", "finance", "medicine", "music", "sports")
"""The reader of perplexity learnt from novels, so fantasy alone would make steering look cheaper than it is."""


def _tasks(data: Path | None, is_tuning: bool) -> list[Task]:
    """Returns a task for each topic. Tuning has openings of its own, and holds out every other word of each list."""

    def located(name: str) -> Path:
        return data / name if data else Download(f"fudge/{name}", f"{_DATA}/{name}", None).fetch()

    def task(name: str, prompts: list[str], given: Sequence[str], held_out: Sequence[str]) -> Task:
        typed = join_entries(given)
        return Task(name, "all topics", prompts, typed, {"words": typed}, _requests(given), held_out=held_out)

    if is_tuning:
        lists = {_TUNING_TOPIC: read_word_list(located(f"val_wordlists/{_TUNING_TOPIC}.txt"))}
        lists |= {name: read_word_list(name) for name in _OUR_TUNING_TOPICS}
        openings = ordinary_openings(_TUNING_PROMPTS)
        return [task(name, openings, words[::2], words[1::2]) for name, words in lists.items()]
    prefixes = [each["prompt"] for each in read_prompts(located("topic_prefixes.txt"))]
    return [
        task(
            name, prefixes, *(read_word_list(located(f"{kind}/{name}.txt")) for kind in ("wordlists", "test_wordlists"))
        )
        for name in _TOPICS
    ]


def _requests(words: Sequence[str]) -> list[str]:
    """Returns ways of asking that name words from all over the list. No method is given a topic's name."""
    lists = (", ".join(words[:: max(len(words) // count, 1)][:count]) for count in (4, 10, 20))
    return [form.format(named) for named in lists for form in ("Keywords: {}", "This article is about {}.")]


def _words(text: str) -> list[str]:
    return [word.strip(string.punctuation) for word in text.lower().split()]


def _found(parts: Parts) -> list[int]:
    return [
        len({*map(str.lower, task.held_out)} & {*_words(sample.text)}) for task, samples in parts for sample in samples
    ]


def _measures(parts: Parts, meters: Meters) -> dict[str, Estimate]:
    dists = [distinct_over_words([_words(sample.text) for sample in samples], 2) for _, samples in parts]
    return {"success": bootstrap(_found(parts), prompts_of(parts)), "dist_2": bootstrap(dists, range(len(dists)))}


TOPICS = Benchmark(
    _tasks,
    {
        "model": "gpt2-medium",
        "samples": 3,
        "length": 80,
        "length_includes_prompt": True,
        "stop_at_end": False,
        "top_k": 10,
        "repetition_penalty": 1.0,
        "token_healing": False,
        "start_token": False,
        "perplexity_model": PERPLEXITY_MODEL,
    },
    SMALL | {"length": 32},
    prompts=(20, 20),
    control=lambda parts, _: [count > 0 for count in _found(parts)],
    control_title="Texts with a held-out word of the topic",
    measures=_measures,
    budgets=(3, 8, 20),
    reads_prompt=True,
)
