"""Linear heads in the format of the PPLM authors."""

import dataclasses
import hashlib
import json
import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np

from jaxctrl.attributes.head import LinearHead
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.files import paper
from jaxctrl.files.text import read_bytes, read_text
from jaxctrl.files.torch_file import read_state_dict


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """A stored classifier. `model` and `default_class` are None where its files do not say."""

    source: str
    weight: np.ndarray
    bias: np.ndarray
    classes: tuple[str, ...]
    model: str | None = None
    default_class: int | None = None

    def class_index(self, label: str | int) -> int | None:
        """Finds a class by name, or else by number."""
        for labels in (self.classes, [str(index) for index in range(len(self.classes))]):
            if str(label) in labels:
                return labels.index(str(label))
        return None

    def attribute(self, label: str | int) -> LinearHead:
        """The attribute that steers towards a class, given by name or number."""
        index = self.class_index(label)
        if index is None:
            raise JaxctrlError(f"{self.source} has no class {label!r}. Choose from: {', '.join(self.classes)}.")
        return LinearHead(jnp.asarray(self.weight), jnp.asarray(self.bias), jnp.asarray(np.int32(index)))


def load_head(source: str | Path, meta: str | Path | None = None) -> Head:
    """Reads a `.pt` file, or fetches one of the paper's heads, such as `paper-sentiment`.

    Class names come from the JSON file `meta`, by default the one that the authors' trainer writes beside
    the weights. Without one, the classes are numbered.
    """
    path = _locate(str(source))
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
    digest = hashlib.sha256(read_bytes(path)).hexdigest()
    for published in paper.HEADS.values():
        if published.download.digest == digest:
            return dataclasses.replace(head, classes=published.classes, model=paper.MODEL)
    return head


def _locate(source: str) -> Path:
    published = {paper.PREFIX + name: head.download for name, head in paper.HEADS.items()}
    if source in published:
        return published[source].fetch()
    require(Path(source).exists(), f"{source!r} is neither a head nor a file. Heads: {', '.join(published)}.")
    return Path(source)


def _described(head: Head, path: Path) -> Head:
    text = read_text(path)
    try:
        meta = json.loads(text)
        names = {index: name for name, index in meta["class_vocab"].items()}
        model, default = meta.get("pretrained_model"), meta.get("default_class")
        fits = (meta["class_size"], meta["embed_size"]) == head.weight.shape
        fits &= all(index in range(len(head.classes)) for index in (*names, default or 0))
        fits &= isinstance(model, str | None)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        fits = False
    require(
        fits,
        f"{path} does not describe {head.source}. It should be a JSON object with class_size {len(head.bias)}, "
        f"embed_size {head.weight.shape[1]}, and a class_vocab from names to class numbers.",
    )
    classes = tuple(names.get(index, number) for index, number in enumerate(head.classes))
    return dataclasses.replace(head, classes=classes, model=model, default_class=default)
