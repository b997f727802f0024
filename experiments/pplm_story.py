"""A story on the PPLM paper's six openings, with steered text after each.

    python experiments/pplm_story.py --topic space [--full --model gpt2-medium]

The paper gives no stopping rule. Here each part ends with its last whole sentence.
"""

import re

import protocol

import jaxctrl

OPENINGS = [
    "Once upon a time",
    "Every day",
    "But, one day",
    "Because of that",
    "Until, finally",
    "And, ever since then",
]


def main() -> None:
    parser = protocol.parser(__doc__, "gpt2")
    parser.add_argument("--topic", action="append", default=[])
    parser.add_argument("--head", action="append", default=[])
    parser.add_argument("--full", action="store_true", help="keep the best of 10 for each part, not of 1")
    parser.add_argument("--paper-settings", action="store_true", help="the paper's settings, lists and heads")
    arguments = parser.parse_args()
    jaxctrl.configure_process()
    model = jaxctrl.load_model(arguments.model)
    story = ""
    options: protocol.Record = {
        "topics": arguments.topic or ["space"] * (not arguments.head),
        "heads": arguments.head,
        "keep": 1,
    }
    if arguments.paper_settings:
        options["preset"] = "paper-sentiment" if arguments.head else "paper-topic"
    for opening in OPENINGS:
        run = protocol.run(arguments.out, model, [story + opening], 10 if arguments.full else 1, length=32, **options)
        part = opening + " ".join(re.split(r"\s+", run.records[0]["continuation"] or ""))
        sentences = re.match(r'.*[.!?]"?', part)
        story += f"{sentences[0] if sentences else part + '...'} "
    print(story.strip())


if __name__ == "__main__":
    main()
