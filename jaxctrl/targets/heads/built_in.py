"""The built-in heads for any model: each is trained from its public data on first use, and kept."""

import dataclasses
import gzip
import logging
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import Progress

from jaxctrl.core import platform
from jaxctrl.errors import JaxctrlError
from jaxctrl.io.cache_folder import cache_folder, private_or_temporary
from jaxctrl.io.downloads import Download
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.heads.file import Head
from jaxctrl.targets.heads.loading import load_head, shipped_for

logger = logging.getLogger(__name__)

Rows = list[tuple[str, str]]

_SENTIMENTS = ("very_negative", "negative", "neutral", "positive", "very_positive")
_HEADLINES = "https://raw.githubusercontent.com/bhargaviparanjape/clickbait/203d979/dataset"
_CPU_OPERATIONS_A_SECOND = 8e10
_TOKENS_IN_A_WORD = 1.5


def _treebank(path: Path) -> Rows:
    """Reads lines that are each a tree, whose root has the sentence's class."""
    with zipfile.ZipFile(path) as archive:
        trees = archive.read("trees/train.txt").decode().splitlines()
    return [(_SENTIMENTS[int(tree[1])], " ".join(re.findall(r"\(\d ([^()]+)\)", tree))) for tree in trees]


def _headlines(path: Path) -> Rows:
    lines = gzip.decompress(path.read_bytes()).decode().split("\n")
    return [(path.name.removesuffix("_data.gz"), line.strip()) for line in lines if line.strip()]


class Source(NamedTuple):
    """A head's data. It gains little from more than `one_in` of the texts, and reading them takes the time."""

    files: tuple[Download, ...]
    read: Callable[[Path], Rows]
    one_in: int


SOURCES = {
    "sentiment": Source(
        (
            Download(
                "trainDevTestTrees_PTB.zip",
                "https://nlp.stanford.edu/sentiment/trainDevTestTrees_PTB.zip",
                "5c613a4f673fc74097d523a2c83f38e0cc462984d847b82c7aaf36b01cbbbfcc",
            ),
        ),
        _treebank,
        3,
    ),
    "clickbait": Source(
        tuple(Download(name, f"{_HEADLINES}/{name}", None) for name in ("clickbait_data.gz", "non_clickbait_data.gz")),
        _headlines,
        8,
    ),
}


def head_for(name: str, pretrained: Pretrained) -> Head:
    """Returns the shipped version that learnt on these very weights, or else trains one for them."""
    if shipped := shipped_for(name, pretrained):
        return shipped
    path = private_or_temporary("heads") / f"{name}.{pretrained.fingerprint}.safetensors"
    if not path.exists():
        _train(name, pretrained, path)
    return dataclasses.replace(load_head(path), source=name)


def _train(name: str, pretrained: Pretrained, path: Path) -> None:
    from jaxctrl.targets.heads.training import train_head  # Imports optax.

    source = SOURCES[name]
    lacking = f"No {name} head ships for {pretrained.name}"
    try:
        rows = [row for file in source.files for row in source.read(file.fetch())][:: source.one_in]
    except JaxctrlError as error:
        raise JaxctrlError(
            f"{lacking}, so one must be trained from its public data. {error} "
            "Or train on texts of your own with `jaxctrl head train`."
        ) from None
    except (LookupError, ValueError, EOFError, gzip.BadGzipFile, zipfile.BadZipFile):
        raise JaxctrlError(f"The data for {name} in {cache_folder()} is damaged. Delete it, and try again.") from None
    labels, texts = zip(*rows, strict=True)
    logger.info("%s, so one is trained now and kept in %s. It takes %s.", lacking, path, _duration(pretrained, texts))
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Reading", total=len(texts))
        train_head(
            texts, path, labels=labels, model=pretrained, on_progress=lambda done, _: bar.update(task, completed=done)
        )


def _duration(pretrained: Pretrained, texts: tuple[str, ...]) -> str:
    if not platform.on_cpu():
        return "a minute or so"
    weights = 12 * pretrained.model.depth * pretrained.model.width**2
    operations = 2 * weights * _TOKENS_IN_A_WORD * sum(len(text.split()) for text in texts)
    return f"about {max(round(operations / _CPU_OPERATIONS_A_SECOND / 60), 1)} min on two cores"
