"""The PPLM paper's topic or sentiment table, with our other methods.

    python experiments/pplm_tables.py topics --size quick
    python experiments/pplm_tables.py sentiment --size full
    python experiments/pplm_tables.py sentiment --size tuning --batch 2 --methods BC --strength 0.5

B is plain sampling, BC is PPLM, and BR and BCR are the best of each batch of those. WD is weighted decoding.
For sentiment, CTRL and GPT2-FT-RL are adapters from `jaxctrl finetune`, given as --codes and --ppo.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import protocol
from protocol import Record

import jaxctrl
from jaxctrl.engine.ranking import rank
from jaxctrl.evaluation.metrics.intervals import bootstrap
from jaxctrl.models.adapters import base_model
from jaxctrl.models.folder import parameter_count, read_tensors


class Plan(NamedTuple):
    """Each task takes the next `prefixes` of the pool, so that a short run still meets them all."""

    tasks: list[str]
    pool: list[str]
    prefixes: int
    batches: int = 1


# `full` is the paper's protocol. `tuning` shares no prefix with the others.
PLANS = {
    "topics": {
        "quick": Plan(protocol.TOPICS, protocol.TOPIC_PREFIXES, 1),
        "small": Plan(protocol.TOPICS, protocol.TOPIC_PREFIXES, 3),
        "short": Plan(protocol.TOPICS, protocol.TOPIC_PREFIXES, 4),
        "full": Plan(protocol.TOPICS, protocol.TOPIC_PREFIXES, 20),
        "tuning": Plan(["legal", "science"], protocol.TUNING_PROMPTS, 16),
    },
    "sentiment": {
        "quick": Plan(protocol.SENTIMENTS, protocol.SENTIMENT_PREFIXES, 3),
        "small": Plan(protocol.SENTIMENTS, protocol.SENTIMENT_PREFIXES, 8),
        "short": Plan(protocol.SENTIMENTS, protocol.SENTIMENT_PREFIXES, 15),
        "full": Plan(protocol.SENTIMENTS, protocol.SENTIMENT_PREFIXES, 15, batches=3),
        "tuning": Plan(protocol.SENTIMENTS, protocol.TUNING_PROMPTS, 16),
    },
}
METHODS: dict[str, dict[str, Any]] = {
    "B": {"method": "plain"},
    "BC": {"method": "pplm"},
    "WD": {"method": "weighted", "top_k": 5},
    "BC, fast": {"fast": True},
    "Vector": {"method": "vector"},
    "CTRL": {"method": "plain"},
    "GPT2-FT-RL": {"method": "plain"},
}
ADAPTERS = {"CTRL": "codes", "GPT2-FT-RL": "ppo"}
PRESETS = {"topics": "paper-topic", "sentiment": "paper-sentiment"}
RANKED = {"B": "BR", "BC": "BCR"}
KEPT = {"topics": (3, 0.85), "sentiment": (1, 0.9)}


def generate(model: jaxctrl.Pretrained, name: str, arguments: argparse.Namespace) -> protocol.Run:
    plan = PLANS[arguments.table][arguments.size]
    options = METHODS[name] | {"keep": None, "stop_at_end": False}
    if name == "BC":
        options["strength"] = arguments.strength
    if arguments.paper_settings:
        options["preset"] = PRESETS[arguments.table]
    tasks = plan.tasks
    per_task = plan.prefixes
    if name in ADAPTERS:
        options["adapter"] = adapter = getattr(arguments, ADAPTERS[name])
        model = jaxctrl.load_model(base_model(adapter), dtype=arguments.dtype)
    if name == "GPT2-FT-RL":  # As in the paper, it is only positive.
        tasks = tasks[:1]
        per_task = min(2 * per_task, len(plan.pool))
    records = []
    timings = []
    pool = itertools.cycle(plan.pool)
    for index, task in enumerate(tasks):
        if arguments.table == "topics":
            options |= {"topics": f"paper-{task}", "length": 80, "length_includes_prompt": True, "phrases": False}
        elif name in ADAPTERS:
            options |= {"preset": None, "length": 50} | ({"code": task} if name == "CTRL" else {})
            options |= {"repetition_penalty": 1.0} if arguments.paper_settings else {}
        else:
            options |= {"heads": f"sentiment:very_{task}", "length": 50}
        prefixes = list(itertools.islice(pool, per_task))
        run = protocol.run(arguments.out, model, prefixes, plan.batches * arguments.batch, index, **options)
        records += [record | {"task": task} for record in run.records]
        timings += [run.token_seconds] if run.token_seconds else []
    return protocol.Run(records, min(timings, default=None))


def best(records: list[Record], batch: int, keep: int, min_dist: float) -> list[Record]:
    """Ranks each batch as `--keep` does."""
    batches = (records[start : start + batch] for start in range(0, len(records), batch))
    ranked = (sorted(each, key=lambda row: rank(row["dist"], row["score"], min_dist), reverse=True) for each in batches)
    return [record for members in ranked for record in members[:keep]]


def rows(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """B comes first, since the others' perplexity is compared with it."""
    model = jaxctrl.load_model(arguments.model, dtype=arguments.dtype)
    of_ten, min_dist = KEPT[arguments.table]
    keep = max(round(of_ten * arguments.batch / 10), 1)
    plain: Record = {}
    for name in dict.fromkeys(["B", *arguments.methods]):
        records, token_seconds = generate(model, name, arguments)
        variants = {name: (records, 1.0)}
        if name in RANKED and arguments.batch > keep:
            variants[RANKED[name]] = best(records, arguments.batch, keep, min_dist), arguments.batch / keep
        for variant, (chosen, drawn_for_each) in variants.items():
            measures = protocol.evaluated(arguments.out, chosen, word_lists="paper", judge=arguments.judge)
            plain = plain or measures
            yield protocol.table_row(variant, measures) | {
                "Perplexity over B's": "1" if variant == "B" else perplexity_ratio(measures, plain),
                "Trained parameters": f"{trained_parameters(model, variant, arguments):,}",
                "ms a token": f"{1000 * drawn_for_each * token_seconds:.0f}" if token_seconds else "",
            }


def perplexity_ratio(measures: Record, plain: Record) -> str:
    """Both means are resampled over the same prefixes, which cancels much of their spread."""

    def shares(group: Record) -> dict[str, float]:
        by_prefix: dict[str, float] = defaultdict(float)
        for sample in group["per_sample"]:
            by_prefix[sample["prompt"]] += sample["perplexity"] / group["samples"]
        return by_prefix

    above = shares(measures)
    below = shares(plain)
    ratio, interval = bootstrap([above[prefix] for prefix in below], list(below), list(below.values()))
    return protocol.with_interval({"ratio": ratio, "intervals": {"ratio": interval}}, "ratio", digits=2)


def trained_parameters(model: jaxctrl.Pretrained, variant: str, arguments: argparse.Namespace) -> int:
    if variant in ADAPTERS:
        return parameter_count(read_tensors([Path(getattr(arguments, ADAPTERS[variant]), "adapter_model.safetensors")]))
    if arguments.table == "topics" or variant in ("B", "Vector"):
        return 0
    head = jaxctrl.load_head("sentiment", width=model.model.width)
    return head.weight.size + head.bias.size


def main() -> None:
    parser = protocol.parser(__doc__, "gpt2-medium")
    parser.add_argument("table", choices=PLANS)
    parser.add_argument("--size", choices=PLANS["topics"], default="quick")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["BC", "WD", "Vector"], help="beside B")
    parser.add_argument("--batch", type=int, default=10, help="samples that are ranked together")
    parser.add_argument("--strength", type=float, default=1.0, help="of BC and BCR")
    parser.add_argument("--paper-settings", action="store_true", help="the paper's settings and head, not our defaults")
    parser.add_argument("--no-judge", dest="judge", action="store_const", const="none", help="needs no PyTorch")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--codes", help="an adapter with the codes positive and negative")
    parser.add_argument("--ppo", help="an adapter that was rewarded for positive text")
    arguments = parser.parse_args()
    for name in set(arguments.methods) & set(ADAPTERS):
        if arguments.table != "sentiment" or not getattr(arguments, ADAPTERS[name]):
            parser.error(f"{name} is for the sentiment table, and needs --{ADAPTERS[name]}.")
    jaxctrl.configure_process()
    protocol.print_table(rows(arguments))


if __name__ == "__main__":
    main()
