"""The guarantees, on decoded text. It shares no code with the automata."""

import re

LETTER = r"[^\W\u4e00-\u9fff]"


def holds(text, entry):
    before, after = ("" if "\u4e00" <= end <= "\u9fff" else LETTER for end in (entry[0], entry[-1]))
    pattern = f"{before and f'(?<!{before})'}{re.escape(entry)}{after and f'(?!{after})'}"
    return bool(re.search(pattern, text, re.IGNORECASE))


def faults(text, require=(), ban=(), stop=(), whole_sentences=False):
    found = [f"lacks {entry}" for entry in require if not any(holds(text, choice) for choice in entry.split("|"))]
    found += [f"has {entry}" for entry in ban if holds(text, entry)]
    found += [f"goes past {each}" for each in stop if each in text]
    return found + ["ends midway"] * (whole_sentences and not re.search(r"""[.!?]["')\]*]*\Z""", text))
