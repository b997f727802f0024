"""A writer's rules as docs/rules.md words them, checked with no code of the library's."""

import re

ABBREVIATIONS = "approx|calif|etc|messrs|mr|mrs|ms|dr|st|vs|www|fig|vol|pp|cf"
CLOSERS = re.escape("\"')]*\u201d\u2019\u00bb\u300d")
OPENERS = re.escape("\"'([*\u201c\u2018")
SHORT = f"(?:[a-z]|{ABBREVIATIONS})"


def sentences(text):
    def hidden(match):
        return match[0].replace(".", "x")

    text = re.sub(rf"(?m)^[^\S\n]*[0-9]{{1,2}}\.(?:[{OPENERS}]*(?ai:{SHORT})\.)*", hidden, text)
    text = re.sub(rf"(?<!\S)(?:[{OPENERS}]*(?ai:{SHORT})\.)+", hidden, text)
    stops = ".!?\u2026\u061f\u0964"
    unspaced = "\u3002\uff01\uff1f"
    ends = rf"[{stops}{unspaced}][{CLOSERS}]*\s+|[{unspaced}][{CLOSERS}]*+(?![{stops}{unspaced}])"
    return len(re.findall(rf"(?:{ends})(?=\S)", text)) + bool(text.strip())


def counted(unit, text):
    if unit.startswith("/"):
        return len(list(re.finditer(unit[1:-1], text, re.MULTILINE)))
    if unit.startswith('"'):
        entry = r"\s+".join(map(re.escape, unit[1:-1].split()))
        edge = r"[^\W_]" if unit[1].isalnum() else "(?!)"
        return len(re.findall(rf"(?<!{edge}){entry}(?!{edge})", text, re.IGNORECASE))
    return {
        "words": len(text.split()),
        "sentences": sentences(text),
        "lines": sum(bool(line.strip()) for line in text.splitlines()),
        "paragraphs": sum(bool(part.strip()) for part in re.split(r"\n\s*\n", text)),
        "bullets": len(re.findall(r"(?m)^\s*[-*\u2022] +\S", text)),
    }[unit]


def faults(text, count=(), starts_with="", ends_with="", case=None, only_words=(), require=(), ban=()):
    """Returns the rules that a text breaks."""
    found = []
    for rule in count:
        unit, _, span = rule.rpartition("=")
        least, _, most = span.partition("..") if ".." in span else (span, "", span)
        if not int(least or 0) <= counted(unit, text) <= int(most or 10**9):
            found.append(rule)
    checks = {
        "starts_with": text.lstrip().startswith(starts_with),
        "ends_with": text.endswith(ends_with),
        "case": case is None or text == getattr(text, case)(),
        "only_words": not only_words or set(re.findall(r"(?:[^\W_]|')+", text.lower())) <= set(only_words),
        "require": all(counted(f'"{entry}"', text) for entry in require),
        "ban": not any(counted(f'"{entry}"', text) for entry in ban),
    }
    return found + [name for name, holds in checks.items() if not holds]
