"""Measures how well settings steer to a topic: on the tuning split, or on the split that is reported.

    python experiments/topic_defaults.py report '{}' '{"method": "plain"}'
    python experiments/topic_defaults.py tune '{"step_size": 0.02}' '{"window_side": "oldest"}'

Each argument is a JSON object of settings that replace PPLM's defaults. Samples are kept under --out, so a
stopped run resumes. The two splits share no topic and no prompt.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
from protocol import TOPIC_PREFIXES, TUNING_PROMPTS, digest

import jaxctrl
from jaxctrl.evaluation.metrics.perplexity import perplexity

TUNING_TOPICS = sorted(map(str, (Path(__file__).parent / "tuning_topics").glob("*.txt")))


def measures(sample: dict[str, Any], words: list[str]) -> list[float]:
    """Whether it has two bag words, its Dist, its perplexity when unsteered, and its share of bag words."""
    written = re.findall(r"\w+", sample["continuation"])
    found = [word for word in written if word in words]
    surprise = perplexity(np.array(sample["plain_log_probs"])) or np.nan
    return [len(set(found)) >= 2, sample["dist"], surprise, len(found) / max(len(written), 1)]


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
        name = digest([arguments.model, arguments.prompts, settings, "log_probs"])
        rows = []
        for seed, topic in enumerate(topics):
            path = arguments.out / f"{name}-{Path(topic).stem}.jsonl"
            chosen = (prompts[seed:] + prompts[:seed])[: arguments.prompts] if arguments.prompts else prompts
            options = {"method": "pplm", "seed": seed, "log_probs": True} | settings
            jaxctrl.generate_to_file(chosen, path, model=pretrained, topics=topic, **options)
            words = jaxctrl.read_word_list(topic)
            rows += [measures(json.loads(line), words) for line in path.read_text().splitlines()]
        on_topic, dist, perplexity, share = np.array(rows).T
        margin = 1.96 * on_topic.std() / len(rows) ** 0.5
        print(
            f"| `{json.dumps(settings)}` | {len(rows)} | {on_topic.mean():.0%} ± {100 * margin:.0f} "
            f"| {dist.mean():.3f} | {np.nanmedian(perplexity):.1f} | {share.mean():.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
