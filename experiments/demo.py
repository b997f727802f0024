"""Plain and steered text from GPT-2, side by side. Both columns use the same random draws."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

import jaxctrl

EXAMPLES = [("The potato", "space"), ("My neighbour", "music"), ("In the morning", "legal")]


def main() -> None:
    print("Loading GPT-2 and compiling. The first run downloads 550 MB.", file=sys.stderr)
    jaxctrl.configure_process()
    model = jaxctrl.load_model("gpt2")
    table = Table("Topic", "Plain", "Steered", show_lines=True)
    for prompt, topic in EXAMPLES:
        print(f"Steering {prompt!r} towards {topic}", file=sys.stderr)
        texts = []
        for method in ("plain", "pplm"):
            (sample,) = jaxctrl.generate(prompt, model=model, topics=topic, method=method)
            texts.append(Text(" ".join((sample.text or "").split())))
            texts[-1].highlight_regex(rf"\b({'|'.join(jaxctrl.read_word_list(topic))})\b", "bold green")
        table.add_row(topic, *texts)
    Console().print(table)


if __name__ == "__main__":
    try:
        main()
    except jaxctrl.JaxctrlError as error:
        sys.exit(f"error: {error}")
