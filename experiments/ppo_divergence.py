"""How positive a PPO adapter's text is to the judge, and how far from its model, on prompts that it never met.

    python experiments/ppo_divergence.py ADAPTER neutral_report.jsonl

It samples as in training: 24 tokens at a temperature of 0.7, which both models have in the KL too.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
import protocol

import jaxctrl
from jaxctrl.core.finetuning import ppo
from jaxctrl.evaluation.metrics.intervals import bootstrap, with_intervals
from jaxctrl.evaluation.scoring import SENTIMENT_JUDGE
from jaxctrl.models.adapters import base_model
from jaxctrl.models.classifier import Classifier
from jaxctrl.models.peft_files import read_adapter

TEMPERATURE = 0.7
LENGTH = 24
ROWS = 40


@jax.jit(static_argnames="ends")
def episodes_and_kl(model: Any, adapter: Any, prompts: jaxctrl.Prompts, keys: Any, ends: tuple[int, ...]) -> Any:
    policy = jaxctrl.with_adapter(model, adapter)
    sampler = jaxctrl.Sampler(TEMPERATURE, top_k=0)
    tokens = jaxctrl.decode(policy, jaxctrl.Plain(), prompts, keys, length=LENGTH, sampler=sampler).tokens
    is_end = jax.numpy.isin(tokens, np.array(ends))
    episodes = ppo.Episodes(prompts, tokens, is_end.cumsum(axis=1) == is_end)
    own, original = (ppo.read(each, episodes, TEMPERATURE)[0] for each in (policy, model))
    return episodes, (own - original).sum(axis=1, where=episodes.counted)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("adapter", type=Path)
    parser.add_argument("prompts", type=Path)
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    loaded = jaxctrl.load_model(base_model(arguments.adapter), dtype="bfloat16")
    adapter = read_adapter(arguments.adapter, loaded.model)
    prompts = [each["prompt"] for each in jaxctrl.read_prompts(arguments.prompts)]
    padded = jaxctrl.Prompts.pad(list(map(loaded.encode, prompts)), 1)
    texts = []
    divergences = []
    for start in range(0, len(prompts), ROWS):
        rows = np.arange(start, min(start + ROWS, len(prompts)))
        own = jaxctrl.Prompts(*(part[rows] for part in padded))
        keys = jaxctrl.sample_keys(0, rows, 0)
        episodes, kl = jax.device_get(episodes_and_kl(loaded.model, adapter, own, keys, loaded.end_tokens))
        kept = episodes.counted & ~np.isin(episodes.tokens, loaded.end_tokens)
        texts += [
            prompts[row] + loaded.decode(ids[mask]) for row, ids, mask in zip(rows, episodes.tokens, kept, strict=True)
        ]
        divergences += kl.tolist()
    passed = [verdict.passed for verdict in Classifier(SENTIMENT_JUDGE)(texts, "positive", lambda _: None)]
    measures = with_intervals({"positive": bootstrap(passed, prompts), "kl": bootstrap(divergences, prompts)})
    cells = {
        "Positive, %": protocol.with_interval(measures, "positive", 100),
        "KL, nats": protocol.with_interval(measures, "kl", digits=1),
    }
    protocol.print_table([{"Samples": len(texts)} | cells])
    print("", *map(repr, texts[:5]), sep="\n")


if __name__ == "__main__":
    main()
