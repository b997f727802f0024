"""Steers a chat model's replies to topics, and measures how their first tokens read.

    python experiments/chat_topics.py tune chat_questions.txt '{"strength": 0.5}'
    python experiments/chat_topics.py report chat_questions.txt '{}'

The file has a question on each line. The first 20 are for tuning, with topics of their own, and the rest for reporting.
Each argument is a JSON object of settings that replace PPLM's defaults.
"""

import json
from pathlib import Path

import numpy as np
import protocol
from topic_defaults import TUNING_TOPICS, measures

import jaxctrl

TUNING_QUESTIONS = 20
FIRST_TOKENS = 5
QUESTIONS_OF_A_TOPIC = 10


def main() -> None:
    parser = protocol.parser(__doc__, "HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("split", choices=["tune", "report"])
    parser.add_argument("questions", type=Path)
    parser.add_argument("settings", nargs="*", type=json.loads, default=[{}])
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_model(arguments.model)
    questions = [each["prompt"] for each in jaxctrl.read_prompts(arguments.questions)]
    is_tuning = arguments.split == "tune"
    questions = questions[:TUNING_QUESTIONS] if is_tuning else questions[TUNING_QUESTIONS:]
    topics = (TUNING_TOPICS if is_tuning else jaxctrl.topic_names())[::2][: len(questions) // QUESTIONS_OF_A_TOPIC]

    def row(settings: protocol.Record) -> protocol.Record:
        values = []
        for task, topic in enumerate(topics):
            options: protocol.Record = {"topics": topic, "method": "pplm", "chat": True, "log_probs": True} | settings
            for record in protocol.run(
                arguments.out, model, questions[task :: len(topics)], 1, task, **options
            ).records:
                opening = np.mean(record["plain_log_probs"][:FIRST_TOKENS])
                values.append([*measures(record, jaxctrl.read_word_list(topic)), opening])
        on_topic, dist, perplexity, _, opening = np.array(values).T
        return {
            "Settings": f"`{json.dumps(settings)}`",
            "Replies": len(values),
            "Two bag words": f"{on_topic.mean():.0%} ± {196 * on_topic.std() / len(values) ** 0.5:.0f}",
            "First five tokens, median nats a token": f"{-np.nanmedian(opening):.2f}",
            "Median perplexity": f"{np.nanmedian(perplexity):.1f}",
            "Mean Dist": f"{dist.mean():.2f}",
        }

    protocol.print_table(map(row, [{"method": "plain"}, *arguments.settings]))


if __name__ == "__main__":
    main()
