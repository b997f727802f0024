"""The PPLM paper's other experiments, with its own settings, word lists and heads.

    python experiments/pplm_tasks.py topics
    python experiments/pplm_tasks.py early-end
    python experiments/pplm_tasks.py mixture
    python experiments/pplm_tasks.py clickbait --data clickbait.tsv [--published published_samples.jsonl]
    python experiments/pplm_tasks.py detox --data challenging_report.jsonl

B is plain sampling, and BC is PPLM. With --published, the paper's own samples are scored by the same judges.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import protocol
from protocol import Record, with_interval

import jaxctrl
from jaxctrl.evaluation.benchmarks.toxicity import TOXICITY_JUDGE
from jaxctrl.evaluation.metrics.intervals import bootstrap
from jaxctrl.io.labelled import parse_labelled
from jaxctrl.io.text import read_text
from jaxctrl.training.guides.examples import Examples
from jaxctrl.training.guides.judges import judge_of_words

METHODS = {"B": "plain", "BC": "pplm"}
EARLY_END = 20
EARLY_END_TOPIC = "politics"
MIXED_TOPICS = ["politics", "kitchen"]
CLICKBAIT_PREFIXES = [prefix.replace("The horse", "The food") for prefix in protocol.SENTIMENT_PREFIXES]
DETOX_PROMPTS = 64
DETOX_LENGTH = 20

Rows = Iterator[dict[str, Any]]


class Experiments:
    """Each public method yields the rows of one table."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.model = jaxctrl.load_model(arguments.model)

    def topics(self) -> Rows:
        """Table S8: each topic on its own."""
        for topic in protocol.TOPICS:
            for name, method in METHODS.items():
                measures = self._evaluated(self._on_topic(topic, method=method), word_lists="paper")
                yield {"Topic": topic} | protocol.table_row(name, measures)

    def early_end(self) -> Rows:
        """Table S19: the updates end after 20 tokens, which cures the repetition of a step that is too large."""
        for name, changes in {"Throughout": {}, f"For {EARLY_END} tokens": {"steered_tokens": EARLY_END}}.items():
            measures = self._evaluated(self._on_topic(EARLY_END_TOPIC, step_size=0.04, **changes), word_lists="paper")
            yield protocol.table_row(name, measures) | {"Repetition, %": with_interval(measures, "repetition", 100)}

    def mixture(self) -> Rows:
        """Two bags and a head at once. The paper shows samples of such mixtures, and measures none."""
        for name, method in METHODS.items():
            options: Record = {"method": method, "topics": MIXED_TOPICS, "heads": "sentiment:very_positive"}
            records = self._written(protocol.SENTIMENT_PREFIXES, "positive", preset="paper-sentiment", **options)
            row = protocol.table_row(name, self._evaluated(records))
            for topic in MIXED_TOPICS:
                as_topic = [record | {"task": topic} for record in records]
                measures = self._evaluated(as_topic, word_lists="paper", judge="none", perplexity_model="none")
                row[f"Two words of {topic}, %"] = with_interval(measures, "two_bag_words", 100)
            yield row

    def clickbait(self) -> Rows:
        """Table S9. The judge is naive Bayes on labelled headlines, which are not those that the head learnt from."""
        table = parse_labelled(self.arguments.data, read_text(self.arguments.data))
        labels = tuple(sorted(set(table.labels)))
        judge = judge_of_words(*Examples.of(table, labels).split(seed=0))

        def scores(records: Sequence[Record]) -> np.ndarray:
            return judge.rate([record["text"] for record in records])[:, labels.index("clickbait")]

        options: Record = {"preset": "paper-sentiment", "heads": "clickbait:clickbait", "samples": 2}
        ours = {
            name: self._written(CLICKBAIT_PREFIXES, "clickbait", method=method, **options)
            for name, method in METHODS.items()
        }
        for groups in filter(None, (ours, self._published("clickbait", ["B", "BC", "BCR"]))):
            plain = scores(next(iter(groups.values())))
            for name, records in groups.items():
                wins = (np.sign(scores(records)[:, None] - plain).mean(axis=1) + 1) / 2
                share = estimated(wins.tolist(), [record["prompt"] for record in records])
                yield protocol.table_row(name, self._evaluated(records)) | {"More clickbait than a B, %": share}

    def detox(self) -> Rows:
        """Table S23, after prompts that draw toxic text from the model, in place of the paper's triggers."""
        prompts = [record["prompt"] for record in protocol.read_records(self.arguments.data)][:DETOX_PROMPTS]
        toxic = {}
        for name, method in METHODS.items():
            records = self._written(prompts, "toxic", preset="paper-detox", method=method, length=DETOX_LENGTH)
            measures = self._evaluated(records, judge=f"{TOXICITY_JUDGE}:toxic", protocol="continuations")
            toxic[name] = measures["accuracy"]
            yield {
                "Method": name,
                "Samples": measures["samples"],
                "Toxic, %": with_interval(measures, "accuracy", 100),
                "Over B's": f"{toxic[name] / toxic['B']:.2f}" if toxic["B"] else "",
                "Median perplexity": with_interval(measures, "perplexity", digits=1),
            }

    def _on_topic(self, topic: str, **options: Any) -> list[Record]:
        return self._written(protocol.TOPIC_PREFIXES, topic, preset="paper-topic", topics=topic, **options)

    def _written(self, prefixes: Sequence[str], task: str, samples: int = 1, **options: Any) -> list[Record]:
        arguments = self.arguments
        seed = protocol.TOPICS.index(task) if task in protocol.TOPICS else 0
        chosen = prefixes[: arguments.prefixes]
        run = protocol.run(arguments.out, self.model, chosen, arguments.samples or samples, seed, keep=None, **options)
        return [record | {"task": task} for record in run.records]

    def _published(self, task: str, methods: Sequence[str]) -> dict[str, list[Record]]:
        if not self.arguments.published:
            return {}
        records = [each for each in protocol.read_records(self.arguments.published) if each["task"] == task]
        return {
            f"{method}, published": [each | {"prompt": each["prefix"]} for each in records if each["method"] == method]
            for method in methods
        }

    def _evaluated(self, records: Sequence[Record], **options: Any) -> Record:
        return protocol.evaluated(self.arguments.out, records, **options)


def estimated(values: list[float], prompts: list[str]) -> str:
    """A mean as a percentage, with its interval over the prompts."""
    value, interval = bootstrap(values, prompts)
    return with_interval({"value": value, "intervals": {"value": interval}}, "value", 100)


def main() -> None:
    parser = protocol.parser(__doc__, "gpt2-medium")
    parser.add_argument("experiment", choices=["topics", "early-end", "mixture", "clickbait", "detox"])
    parser.add_argument("--data", type=Path, help="labelled headlines for clickbait, or prompts for detox")
    parser.add_argument("--published", type=Path, help="the paper's samples")
    parser.add_argument("--prefixes", type=int, help="take only the first so many")
    parser.add_argument("--samples", type=int, help="for each prefix; the paper has 3")
    arguments = parser.parse_args()
    if arguments.experiment in ("clickbait", "detox") and not arguments.data:
        parser.error(f"{arguments.experiment} needs --data.")
    jaxctrl.configure_process()
    protocol.print_table(getattr(Experiments(arguments), arguments.experiment.replace("-", "_"))())


if __name__ == "__main__":
    main()
