"""A linear head, and jaxctrl's own file format for one."""

import dataclasses
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxctrl.core.attributes.head import LinearHead
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.labelled import class_index
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.tensor_files import read_tensors, write_tensors

FORMAT = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Head:
    """A stored classifier. The optional fields are None where its files do not say.

    Attributes:
        model: The name of the model that it was trained on, and `fingerprint` a hash of that model's weights.
        directions: For each class, where its texts lie from the others' in the residual stream.
    """

    source: str
    weight: Float[np.ndarray, "classes width"]
    bias: Float[np.ndarray, "classes"]
    classes: tuple[str, ...]
    model: str | None = None
    default_class: int | None = None
    fingerprint: str | None = None
    directions: Float[np.ndarray, "classes layers width"] | None = None

    def class_index(self, label: str | int) -> int | None:
        """Finds a class by name, in any letter case, or else by number."""
        return class_index(self.classes, label)

    def attribute(self, label: str | int) -> LinearHead:
        """Returns the attribute that steers towards a class, given by name or number."""
        index = self.class_index(label)
        if index is None:
            raise JaxctrlError(f"{self.source} has no class {label!r}. Choose from: {', '.join(self.classes)}.")
        return LinearHead(jnp.asarray(self.weight), jnp.asarray(self.bias), jnp.asarray(np.int32(index)))


@dataclasses.dataclass
class _About:
    classes: tuple[str, ...]
    model: str | None
    fingerprint: str | None


def write_head(path: Path, head: Head) -> None:
    """Writes a head's file."""
    tensors = {"weight": head.weight, "bias": head.bias}
    if head.directions is not None:
        tensors["directions"] = head.directions.astype(np.float16)
    about = {"format": FORMAT, "classes": head.classes, "model": head.model, "fingerprint": head.fingerprint}
    write_tensors(path, tensors, "jaxctrl_head", about)


def read_head(source: str, path: Path) -> Head:
    """Reads a head's file."""
    damaged = f"{source} is damaged, or is not a jaxctrl head. Copy it again, or make one with `jaxctrl head train`."
    tensors, text = read_tensors(path, "jaxctrl_head", damaged)
    about = parse_versioned(_About, text, damaged, source=source, field="format", newest=FORMAT)
    require(tensors.keys() - {"directions"} == {"weight", "bias"} and tensors["weight"].ndim == 2, damaged)
    head = Head(source, **tensors, **dataclasses.asdict(about))
    classes, width = head.weight.shape
    require(
        head.bias.shape == (classes,) == (len(head.classes),)
        and (head.directions is None or (head.directions.ndim, *head.directions.shape[::2]) == (3, classes, width)),
        damaged,
    )
    return head
