"""Model-written sentences on no topic, and with no sentiment."""

from pathlib import Path


def ordinary_sentences() -> list[str]:
    return Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()
