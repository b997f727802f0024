"""Finding and reading heads: those that ship with jaxctrl, the user's, and those of the PPLM authors."""

import dataclasses
import hashlib
import re
from pathlib import Path

import numpy as np

from jaxctrl.errors import require
from jaxctrl.models.torch_file import read_state_dict
from jaxctrl.support.text import read_bytes, read_json
from jaxctrl.targets import paper
from jaxctrl.targets.head_file import Head, is_safetensors, parse_head

_FOLDER = Path(__file__).parent / "trained_heads"


def head_names() -> list[str]:
    """The heads that ship with jaxctrl."""
    return sorted({path.name.partition(".")[0] for path in _FOLDER.glob("*.safetensors")})


def load_head(source: str | Path, meta: str | Path | None = None, *, width: int | None = None) -> Head:
    """Reads a head by name, such as `sentiment` or `paper-sentiment`, or from a file.

    Args:
        source: The name, a file from `jaxctrl head train`, or a `.pt` file of the PPLM authors.
        meta: The JSON file that names a `.pt` file's classes: by default the one that the authors' trainer
            writes beside it. Without one, the classes are numbered.
        width: Chooses among the versions of a head that ships with jaxctrl. The default is that for `gpt2`.
    """
    if source in head_names():
        versions = [parse_head(str(source), read_bytes(path)) for path in _FOLDER.glob(f"{source}.*.safetensors")]
        return min(versions, key=lambda head: (head.weight.shape[1] != width, head.weight.shape[1]))
    path = _locate(str(source))
    data = read_bytes(path)
    if is_safetensors(data):
        return parse_head(str(source), data)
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
    published = {paper.PREFIX + name: head.download for name, head in paper.HEADS.items()}
    if source in published:
        return published[source].fetch()
    names = ", ".join([*head_names(), *published])
    require(Path(source).exists(), f"{source!r} is neither a head nor a file. Heads: {names}.")
    return Path(source)


def _described(head: Head, path: Path) -> Head:
    meta = read_json(path)
    try:
        names = {index: name for name, index in meta["class_vocab"].items()}
        model, default = meta.get("pretrained_model"), meta.get("default_class")
        fits = (meta["class_size"], meta["embed_size"]) == head.weight.shape
        fits &= all(index in range(len(head.classes)) for index in (*names, default or 0))
        fits &= isinstance(model, str | None)
    except (ValueError, LookupError, TypeError, AttributeError):
        fits = False
    require(
        fits,
        f"{path} does not describe {head.source}. It should be a JSON object with class_size {len(head.bias)}, "
        f"embed_size {head.weight.shape[1]}, and a class_vocab from names to class numbers.",
    )
    classes = tuple(names.get(index, number) for index, number in enumerate(head.classes))
    return dataclasses.replace(head, classes=classes, model=model, default_class=default)
