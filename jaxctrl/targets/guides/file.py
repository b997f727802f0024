"""A guide, and jaxctrl's file format for one."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.support.labelled import class_index
from jaxctrl.support.sources import exists
from jaxctrl.support.stored import parse_versioned
from jaxctrl.support.tensor_files import metadata_of, read_tensors, write_tensors

FORMAT = 1
_KEY = "jaxctrl_guide"
_FOLDER = Path(__file__).parent / "trained"


@dataclasses.dataclass(frozen=True, eq=False)
class Guide:
    """For each label, the fields of a `TokenGuide`. It serves every model with the `vocabulary` of its `model`."""

    source: str
    evidence: Float[np.ndarray, "labels vocab"]
    bias: Float[np.ndarray, "labels"]
    gain: Float[np.ndarray, "labels"]
    labels: tuple[str, ...]
    model: str
    vocabulary: str

    def attribute(self, label: str | int | None = None) -> TokenGuide:
        """What `Guided` takes. A guide with one label needs none."""
        index = 0 if label is None and len(self.labels) == 1 else class_index(self.labels, str(label))
        if index is None:
            lack = "needs a label" if label is None else f"has no label {label!r}"
            raise JaxctrlError(
                f"{self.source} {lack}. Write {self.source}:LABEL with one of: {', '.join(self.labels)}."
            )
        return TokenGuide(*(jnp.asarray(part[index]) for part in (self.evidence, self.bias, self.gain)))


@dataclasses.dataclass
class _About:
    labels: tuple[str, ...]
    model: str
    vocabulary: str


def guide_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.safetensors"))


def is_guide(source: str) -> bool:
    return source in guide_names() or (exists(source) and _KEY in (metadata_of(Path(source)) or ()))


def write_guide(path: Path, guide: Guide) -> None:
    tensors = {"evidence": guide.evidence.astype(np.float16), "bias": guide.bias, "gain": guide.gain}
    about = {"format": FORMAT, "labels": guide.labels, "model": guide.model, "vocabulary": guide.vocabulary}
    write_tensors(path, tensors, _KEY, about)


def load_guide(source: str | Path) -> Guide:
    """Reads `sentiment`, or a file from `jaxctrl guide train`."""
    source, names = str(source), guide_names()
    require(source in names or exists(source), f"{source!r} is neither a guide nor a file. Guides: {', '.join(names)}.")
    damaged = f"{source} is damaged, or is not a guide. Copy it again, or make one with `jaxctrl guide train`."
    path = _FOLDER / f"{source}.safetensors" if source in names else Path(source)
    tensors, text = read_tensors(path, _KEY, damaged)
    about = parse_versioned(_About, text, damaged, source=source, field="format", newest=FORMAT)
    require(tensors.keys() == {"evidence", "bias", "gain"}, damaged)
    guide = Guide(source, **tensors, **dataclasses.asdict(about))
    require(guide.evidence.shape[:-1] == guide.bias.shape == guide.gain.shape == (len(guide.labels),), damaged)
    return guide
