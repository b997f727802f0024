"""A guide, and jaxctrl's file format for one."""

import dataclasses
import itertools
from pathlib import Path
from typing import Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.guide import TokenGuide
from jaxctrl.core.attributes.value_guide import ValueGuide
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.labelled import class_index
from jaxctrl.io.sources import exists
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.tensor_files import metadata_of, read_tensors, write_tensors
from jaxctrl.models.pretrained import Pretrained

FORMAT = 3
_KEY = "jaxctrl_guide"
_FOLDER = Path(__file__).parent / "trained"
_WORD_TENSORS = ("evidence", "bias", "gain")
_VALUE_TENSORS = ("weights", "bias", "evidence", "rarity", "gain", "direction")
_LARGE_TENSORS = ("evidence", "rarity", "direction")


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """The fields of a `ValueGuide` for each label, and its vector. It serves only the weights that it learnt from.

    Before format 3, a file held no `direction`.
    """

    weights: Float[np.ndarray, "labels 2 width"]
    bias: Float[np.ndarray, "labels"]
    evidence: Float[np.ndarray, "labels vocab"]
    rarity: Float[np.ndarray, "vocab"]
    gain: Float[np.ndarray, "labels"]
    model: str
    fingerprint: str
    is_chat: bool
    direction: Float[np.ndarray, "labels layers width"] | None = None

    def scaled(self, strengths: Float[np.ndarray, "labels"]) -> Self:
        """Returns the value for which each label's strength is the new strength of 1."""
        direction = None if self.direction is None else self.direction * strengths[:, None, None]
        return dataclasses.replace(self, gain=self.gain * strengths, direction=direction)

    def serves(self, pretrained: Pretrained, is_chat: bool) -> bool:
        """Tells whether it was learnt for this model, and for this kind of text."""
        return is_chat == self.is_chat and pretrained.has_fingerprint(self.fingerprint)

    def attribute(self, index: int) -> ValueGuide:
        parts = self.weights[index], self.bias[index], self.evidence[index], self.rarity, self.gain[index]
        return ValueGuide(*map(jnp.asarray, parts))


@dataclasses.dataclass(frozen=True, eq=False)
class Guide:
    """The fields of a `TokenGuide` for each label. It serves every model with the `vocabulary` of its `model`.

    A model that one of its `values` serves is steered by that instead.
    """

    source: str
    evidence: Float[np.ndarray, "labels vocab"]
    bias: Float[np.ndarray, "labels"]
    gain: Float[np.ndarray, "labels"]
    labels: tuple[str, ...]
    model: str
    vocabulary: str
    values: tuple[Value, ...] = ()

    def attribute(
        self, label: str | int | None = None, model: Pretrained | None = None, *, chat: bool = False
    ) -> TokenGuide | ValueGuide:
        """Returns what `Guided` takes for a `label`: its value for the `model`, or else its words."""
        guide = self if model is None else for_tokens_of(model, self)
        index = self.index(label)
        if value := model and value_for(guide, model, chat):
            return value.attribute(index)
        return TokenGuide(*(jnp.asarray(part[index]) for part in (guide.evidence, guide.bias, guide.gain)))

    def index(self, label: str | int | None) -> int:
        index = 0 if label is None and len(self.labels) == 1 else class_index(self.labels, str(label))
        if index is None:
            lack = "needs a label" if label is None else f"has no label {label!r}"
            raise JaxctrlError(
                f"{self.source} {lack}. Write {self.source}:LABEL with one of: {', '.join(self.labels)}."
            )
        return index


@dataclasses.dataclass
class _AboutValue:
    model: str
    fingerprint: str
    is_chat: bool


@dataclasses.dataclass
class _About:
    labels: tuple[str, ...]
    model: str
    vocabulary: str
    values: tuple[_AboutValue, ...] = ()


def value_for(guide: Guide, pretrained: Pretrained, is_chat: bool) -> Value | None:
    """Returns a guide's value for a model, or None."""
    return next((value for value in guide.values if value.serves(pretrained, is_chat)), None)


def for_tokens_of(pretrained: Pretrained, guide: Guide) -> Guide:
    """Returns the guide for a model's tokens. One that ships has a file for each family of tokenizers."""
    paths = _FOLDER.glob(shipped_path(guide.source, "*").name) if guide.source in guide_names() else ()
    for own in itertools.chain([guide], (_read(path, guide.source) for path in paths)):
        if (own.vocabulary, own.evidence.shape[1]) == (pretrained.vocabulary_hash, pretrained.model.vocab_size):
            return own
    raise JaxctrlError(
        f"{guide.source} was made for the tokens of {guide.model}, and {pretrained.name} has others. "
        f"Make a guide for it with `jaxctrl guide train LABELLED --model {pretrained.name} --out FILE`, "
        "or use --like."
    )


def guide_names() -> list[str]:
    """Returns the guides that ship with jaxctrl."""
    return sorted({path.name.partition(".")[0] for path in _FOLDER.glob("*.safetensors")})


def shipped_path(name: str, family: str | None = None) -> Path:
    """Returns such a guide's file: with no `family`, that for GPT-2's tokens."""
    return _FOLDER / ".".join(filter(None, [name, family, "safetensors"]))


def is_guide(source: str) -> bool:
    """Tells whether this is a guide's name or file."""
    return source in guide_names() or (exists(source) and _KEY in (metadata_of(Path(source)) or ()))


def write_guide(path: Path, guide: Guide) -> None:
    """Writes a guide's file."""
    arrays = {name: getattr(guide, name) for name in _WORD_TENSORS}
    for place, value in enumerate(guide.values):
        arrays |= {f"{place}.{name}": getattr(value, name) for name in _VALUE_TENSORS}
    tensors = {
        name: array.astype(np.float16 if name.endswith(_LARGE_TENSORS) else np.float32)
        for name, array in arrays.items()
        if array is not None
    }
    values = tuple(_AboutValue(value.model, value.fingerprint, value.is_chat) for value in guide.values)
    about = _About(guide.labels, guide.model, guide.vocabulary, values)
    write_tensors(path, tensors, _KEY, {"format": FORMAT} | dataclasses.asdict(about))


def load_guide(source: str | Path) -> Guide:
    """Reads `sentiment`, `toxicity`, or a file from `jaxctrl guide train`."""
    source = str(source)
    names = guide_names()
    require(source in names or exists(source), f"{source!r} is neither a guide nor a file. Guides: {', '.join(names)}.")
    return _read(shipped_path(source) if source in names else Path(source), source)


def _read(path: Path, source: str) -> Guide:
    damaged = f"{source} is damaged, or is not a guide. Copy it again, or make one with `jaxctrl guide train`."
    tensors, text = read_tensors(path, _KEY, damaged)
    about = parse_versioned(_About, text, damaged, source=source, field="format", newest=FORMAT)
    of_values = [{name: f"{place}.{name}" for name in _VALUE_TENSORS} for place in range(len(about.values))]
    known = {*_WORD_TENSORS, *(key for keys in of_values for key in keys.values())}
    require({key for key in known if not key.endswith("direction")} <= tensors.keys() <= known, damaged)
    values = tuple(
        Value(**{name: tensors[key] for name, key in keys.items() if key in tensors}, **vars(own))
        for keys, own in zip(of_values, about.values, strict=True)
    )
    words = {name: tensors[name] for name in _WORD_TENSORS}
    guide = Guide(source, **words, labels=about.labels, model=about.model, vocabulary=about.vocabulary, values=values)
    parts: list[Guide | Value] = [guide, *values]
    require(all(_has_fitting_shapes(guide, part) for part in parts), damaged)
    return guide


def _has_fitting_shapes(guide: Guide, part: Guide | Value) -> bool:
    labels = (len(guide.labels),)
    vocab = guide.evidence.shape[-1:]
    shapes = [(part.evidence.shape, labels + vocab), (part.bias.shape, labels), (part.gain.shape, labels)]
    if isinstance(part, Value):
        shapes += [(part.rarity.shape, vocab), (part.weights.shape[:-1], (*labels, 2))]
        if part.direction is not None:
            shapes.append((part.direction.shape[::2], labels + part.weights.shape[-1:]))
    return all(found == wanted for found, wanted in shapes)
