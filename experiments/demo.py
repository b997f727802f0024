"""Plain and steered text from GPT-2, side by side, with its cost. Both columns use the same random draws."""

import sys
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

import jaxctrl

EXAMPLES = [
    ("In the morning", "topics", "music"),
    ("In the morning", "topics", "legal"),
    ("The movie", "guides", "sentiment:positive"),
    ("The movie", "guides", "sentiment:negative"),
]


def main() -> None:
    print("Loading GPT-2 and compiling. The first run downloads 550 MB.", file=sys.stderr)
    jaxctrl.configure_process()
    model = jaxctrl.load_model("gpt2")
    table = Table("Towards", "Plain", "Steered", "Nats", show_lines=True)
    for prompt, option, target in EXAMPLES:
        print(f"Steering {prompt!r} towards {target}", file=sys.stderr)
        texts = []
        for method in ("plain", "auto"):
            aim: dict[str, Any] = {option: target}
            (sample,) = jaxctrl.generate(prompt, model=model, method=method, **aim)
            texts.append(Text("".join(filter(str.isprintable, " ".join((sample.text or "").split())))))
            if option == "topics":
                texts[-1].highlight_regex(rf"\b({'|'.join(jaxctrl.read_word_list(target))})\b", "bold green")
        table.add_row(target.replace(":", "\n"), *texts, f"{sample.kl:.1f}")
    table.caption = "Nats are how far the steering moved the model. --budget limits them."
    Console().print(table)


if __name__ == "__main__":
    try:
        main()
    except jaxctrl.JaxctrlError as error:
        sys.exit(f"error: {error}")
