"""Finding and reading heads: those that ship with jaxctrl, the user's, and those of the PPLM authors."""

import dataclasses
import hashlib
import logging
import re
from pathlib import Path

import numpy as np

from jaxctrl.errors import require
from jaxctrl.io.sources import exists
from jaxctrl.io.stored import parse_stored
from jaxctrl.io.tensor_files import metadata_of
from jaxctrl.io.text import read_bytes, read_text
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.torch_file import read_state_dict
from jaxctrl.targets import paper
from jaxctrl.targets.heads.file import Head, read_head

logger = logging.getLogger(__name__)

_FOLDER = Path(__file__).parent / "trained"
_PUBLISHED = {paper.PREFIX + name: head.download for name, head in paper.HEADS.items()}


@dataclasses.dataclass
class _AuthorsDescription:
    """What the PPLM authors' trainer writes beside a head."""

    class_size: int
    embed_size: int
    class_vocab: dict[str, int]
    pretrained_model: str | None = None
    default_class: int | None = None


def head_names() -> list[str]:
    """Returns the heads that ship with jaxctrl."""
    return sorted({path.name.partition(".")[0] for path in _FOLDER.glob("*.safetensors")})


def _shipped(name: str) -> list[Head]:
    return [read_head(name, path) for path in sorted(_FOLDER.glob(f"{name}.*.safetensors"))]


def shipped_for(name: str, pretrained: Pretrained) -> Head | None:
    """Returns the version that learnt on these very weights, or None."""
    return next((head for head in _shipped(name) if pretrained.has_fingerprint(head.fingerprint or "")), None)


def is_named_head(source: str) -> bool:
    """Tells whether this names a head of ours or of the PPLM paper."""
    return source in head_names() or source in _PUBLISHED


def load_head(source: str | Path, meta: str | Path | None = None, *, width: int | None = None) -> Head:
    """Reads a head by name, such as `sentiment` or `paper-sentiment`, or from a file.

    Args:
        source: The name, a file from `jaxctrl head train`, or a `.pt` file of the PPLM authors.
        meta: The JSON file that names a `.pt` file's classes: by default the one that the authors' trainer
            writes beside it. Without one, the classes are numbered.
        width: Chooses among the versions of a head that ships with jaxctrl. The default is that for `gpt2`.
    """
    if source in head_names():
        versions = _shipped(str(source))
        return min(versions, key=lambda head: (head.weight.shape[1] != width, head.model != "gpt2"))
    path = _locate(str(source))
    data = read_bytes(path)
    if metadata_of(path) is not None:
        return read_head(str(source), path)
    tensors = read_state_dict(path)
    require(
        set(tensors) == {"mlp.weight", "mlp.bias"}
        and tensors["mlp.weight"].ndim == 2
        and tensors["mlp.weight"].size > 0
        and tensors["mlp.bias"].shape == tensors["mlp.weight"].shape[:1],
        f"{path} is not a PPLM head, which holds just mlp.weight [classes, width] and mlp.bias [classes].",
    )
    weight, bias = (tensors[name].astype(np.float32) for name in ("mlp.weight", "mlp.bias"))
    head = Head(str(source), weight, bias, tuple(map(str, range(len(bias)))))
    beside = path.with_name(re.sub(r"_epoch_\d+$", "", path.stem) + "_meta.json")
    if meta is not None or beside.exists():
        return _described(head, Path(meta or beside))
    digest = hashlib.sha256(data).hexdigest()
    for published in paper.HEADS.values():
        if published.download.digest == digest:
            return dataclasses.replace(head, classes=published.classes, model=paper.MODEL)
    return head


def _locate(source: str) -> Path:
    if source in _PUBLISHED:
        return _PUBLISHED[source].fetch()
    names = ", ".join([*head_names(), *_PUBLISHED])
    require(exists(source), f"{source!r} is neither a head nor a file. Heads: {names}.")
    return Path(source)


def _described(head: Head, path: Path) -> Head:
    foreign = (
        f"{path} does not describe {head.source}. It should be a JSON object with class_size {len(head.bias)}, "
        f"embed_size {head.weight.shape[1]}, and a class_vocab from names to class numbers."
    )
    meta = parse_stored(_AuthorsDescription, read_text(path), foreign)
    names = {index: name for name, index in meta.class_vocab.items()}
    require((meta.class_size, meta.embed_size) == head.weight.shape, foreign)
    require({*names, meta.default_class or 0} <= set(range(meta.class_size)), foreign)
    classes = tuple(names.get(index, number) for index, number in enumerate(head.classes))
    return dataclasses.replace(head, classes=classes, model=meta.pretrained_model, default_class=meta.default_class)


def check_head(head: Head, pretrained: Pretrained) -> None:
    """Refuses a head of another width, and warns of one that learnt on other weights."""
    width = head.weight.shape[1]
    require(
        width == pretrained.model.width,
        f"{head.source} has width {width}, but {pretrained.name} has width {pretrained.model.width}. "
        f"Use the model that the head was trained on{f', {head.model}' if head.model else ''}.",
    )
    if head.fingerprint:
        same = pretrained.has_fingerprint(head.fingerprint)
    else:
        same = not head.model or Path(head.model).name == Path(pretrained.name).name
    if not same:
        logger.warning("%s was trained on %s, and %s has other weights.", head.source, head.model, pretrained.title)
