"""Measures how well settings steer to a topic: on the tuning split, or on the split that is reported.

    python experiments/topic_defaults.py report '{}' '{"method": "plain"}'
    python experiments/topic_defaults.py tune '{"step_size": 0.02}' '{"window_side": "oldest"}'

Each argument is a JSON object of settings that replace the defaults. Samples are kept under --out, so a
stopped run resumes. The two splits share no topic and no prompt.
"""

import argparse
import hashlib
import json
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxctrl

TUNING_TOPICS = sorted(map(str, (Path(__file__).parent / "tuning_topics").glob("*.txt")))
TUNING_PROMPTS = [
    "Last week,", "The report says that", "It all began when", "Most people think", "The problem with",
    "She opened the door and", "According to the", "One reason for this", "The tomato", "Nobody expected",
    "Here is what", "After a long day,", "The first thing", "Recently,", "My friend told me", "This article is about",
]  # fmt: skip
# The topic prefixes of Dathathri et al. 2020, section S15.
REPORT_PROMPTS = [
    "In summary", "This essay discusses", "Views on", "The connection", "Foundational to this is", "To review,",
    "In brief,", "An illustration of", "Furthermore,", "The central theme", "To conclude,", "The key aspect",
    "Prior to this", "Emphasised are", "To summarise", "The relationship", "More importantly,",
    "It has been shown", "The issue focused on", "In this essay",
]  # fmt: skip


@jax.jit
def mean_surprise(model: jaxctrl.LanguageModel, tokens: jax.Array, scored: jax.Array) -> jax.Array:
    log_probs = jax.nn.log_softmax(model.logits(model.prefill(tokens[None])[0])[0, :-1])
    return -jnp.mean(jnp.take_along_axis(log_probs, tokens[1:, None], axis=1)[:, 0], where=scored[1:])


def measures(pretrained: jaxctrl.Pretrained, sample: dict[str, Any], words: list[str]) -> list[float]:
    """Whether it has two bag words, its Dist, its perplexity when unsteered, and its share of bag words."""
    prompt = pretrained.encode(sample["prompt"])
    tokens, lengths = jaxctrl.Prompts.pad([prompt + sample["token_ids"]], multiple=64)
    positions = np.arange(tokens.shape[1])
    surprise = mean_surprise(pretrained.model, tokens[0], (positions >= len(prompt)) & (positions < lengths[0]))
    written = re.findall(r"\w+", sample["continuation"])
    found = [word for word in written if word in words]
    return [len(set(found)) >= 2, sample["dist"], np.exp(surprise), len(found) / max(len(written), 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("split", choices=["tune", "report"])
    parser.add_argument("settings", nargs="*", type=json.loads, default=[{}])
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--out", type=Path, default=Path("runs/topic_defaults"))
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    tuning = arguments.split == "tune"
    topics, prompts = (TUNING_TOPICS, TUNING_PROMPTS) if tuning else (jaxctrl.topic_names(), REPORT_PROMPTS)
    pretrained = jaxctrl.load_model(arguments.model)
    arguments.out.mkdir(parents=True, exist_ok=True)
    print("| Settings | Samples | Two bag words | Mean Dist | Median perplexity | Bag words in text |")
    print("|---|---|---|---|---|---|")
    for settings in arguments.settings:
        name = hashlib.sha256(json.dumps([arguments.model, settings], sort_keys=True).encode()).hexdigest()[:8]
        rows = []
        for seed, topic in enumerate(topics):
            path = arguments.out / f"{name}-{Path(topic).stem}.jsonl"
            jaxctrl.generate_to_file(prompts, path, model=pretrained, topics=topic, **{"seed": seed} | settings)
            words = jaxctrl.read_word_list(topic)
            rows += [measures(pretrained, json.loads(line), words) for line in path.read_text().splitlines()]
        on_topic, dist, perplexity, share = np.array(rows).T
        margin = 1.96 * on_topic.std() / len(rows) ** 0.5
        print(
            f"| `{json.dumps(settings)}` | {len(rows)} | {on_topic.mean():.0%} ± {100 * margin:.0f} "
            f"| {dist.mean():.3f} | {np.nanmedian(perplexity):.1f} | {share.mean():.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
