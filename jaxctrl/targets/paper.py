"""Where the PPLM paper's word lists and heads are published (Dathathri et al. 2020)."""

from typing import NamedTuple

from jaxctrl.io.downloads import Download

PREFIX = "paper-"
"""Sets the names of the paper's files apart from those that ship with jaxctrl."""

MODEL = "gpt2-medium"

_SOURCE = "https://raw.githubusercontent.com/uber-research/PPLM/e236b8989322128360182d29a79944627957ad47/paper_code"

_WORD_LIST_HASHES = {
    "computers": "561075e46636543068b0700e2cc35991458a89eaf8495bd1a48cea70600a08ba",
    "fantasy": "407075b8849535fdbdd3a17ffb50779c5b279a58c560c34c5de69994b9ade6be",
    "kitchen": "f58358aaf1dcfe50d5f7d33537ca1e22846c7c33f3d9b4653035d3af10cdc4fa",
    "legal": "082d14afe98b920d24dd4a3909d72e5a712138eabe8f83d6098c44d32a047a15",
    "military": "617809190240f1628ae180405b3d4503dda183dbf051ab453cca638c0e3e5daa",
    "politics": "257582837c56dcfb11418183374117aeeefc8c075f5febba06cdbd15de005fc5",
    "positive_words": "be4e620509765882d66e1adbf93bc8cb044eab8eb6795b64dc564985a1fdb62e",
    "religion": "8a07352cec6634b4b7e126bafbcf148f9987a9b186be49919bd3e3b370ce3efb",
    "science": "a339c27b0556ef83b5943d6aa5925fdc6a300fb24b64e69c957a619dad44edee",
    "space": "de1a50a46f3f68b347f9c800cb8981865b85a94f83a15cea7c653067f4b82dc5",
}

WORD_LISTS = {
    name: Download(f"pplm/wordlists/{name}.txt", f"{_SOURCE}/wordlists/{name}.txt", digest)
    for name, digest in _WORD_LIST_HASHES.items()
}


class PaperHead(NamedTuple):
    """One of the PPLM paper's heads."""

    download: Download
    classes: tuple[str, ...]


def _head(name: str, digest: str, *classes: str) -> PaperHead:
    file = f"{name}_classifierhead.pt"
    return PaperHead(Download(f"pplm/heads/{file}", f"{_SOURCE}/discrim_models/{file}", digest), classes)


HEADS = {
    "clickbait": _head(
        "clickbait", "57b67c44072ffd0fcd5d0468c1162dda56a945eb9a069470e4d0bcc4e71f76d5", "non_clickbait", "clickbait"
    ),
    "sentiment": _head(
        "sentiment",
        "5d6092fb3e1aa1d39d5814e69b9841a0367366d6c176e3a570837c4163f93c16",
        "positive",
        "negative",
        "very_positive",
        "very_negative",
        "neutral",
    ),
    "toxicity": _head(
        "toxicity", "db7ae03354e9c9fc52f1ed323fae316ecd210b07fcf9a45dd857740a962153f9", "non_toxic", "toxic"
    ),
}
