"""Measures how well settings steer to a topic: on the tuning split, or on the split that is reported.

    python experiments/topic_defaults.py report '{}' '{"method": "plain"}'
    python experiments/topic_defaults.py tune '{"step_size": 0.02}' '{"window_side": "oldest"}'

Each argument is a JSON object of settings that replace the defaults. Samples are kept under --out, so a
stopped run resumes. The two splits share no topic and no prompt.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from protocol import TOPIC_PREFIXES, TUNING_PROMPTS, digest

import jaxctrl

TUNING_TOPICS = sorted(map(str, (Path(__file__).parent / "tuning_topics").glob("*.txt")))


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
    parser.add_argument("--prompts", type=int, help="use only this many of the split's prompts")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    tuning = arguments.split == "tune"
    topics, prompts = (TUNING_TOPICS, TUNING_PROMPTS) if tuning else (jaxctrl.topic_names(), TOPIC_PREFIXES)
    pretrained = jaxctrl.load_model(arguments.model)
    arguments.out.mkdir(parents=True, exist_ok=True)
    print("| Settings | Samples | Two bag words | Mean Dist | Median perplexity | Bag words in text |")
    print("|---|---|---|---|---|---|")
    for settings in arguments.settings:
        name = digest([arguments.model, arguments.prompts, settings])
        rows = []
        for seed, topic in enumerate(topics):
            path = arguments.out / f"{name}-{Path(topic).stem}.jsonl"
            chosen = (prompts[seed:] + prompts[:seed])[: arguments.prompts] if arguments.prompts else prompts
            jaxctrl.generate_to_file(chosen, path, model=pretrained, topics=topic, **{"seed": seed} | settings)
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
