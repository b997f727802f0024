"""An instruction's vector, and its files: jaxctrl's own, and llama.cpp's."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxctrl.errors import require
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.sources import exists
from jaxctrl.io.stored import parse_versioned
from jaxctrl.io.tensor_files import metadata_of, read_tensors, write_tensors

FORMAT = 1
_KEY = "jaxctrl_vector"

FIRST_GGUF_LAYER = 2
"""llama.cpp adds `direction.N` to the output of block N, which is the input of the next. It has no `direction.0`."""


@dataclasses.dataclass(frozen=True)
class About:
    """A vector's instruction, and the model that it serves."""

    instruction: str
    model: str
    fingerprint: str


@dataclasses.dataclass(frozen=True, eq=False)
class Distilled:
    """A stored vector. `direction` is what a `Vector` adds at a strength of 1."""

    direction: Float[np.ndarray, "layers width"]
    about: About


def is_vector(source: str) -> bool:
    """Tells whether this is a vector's file."""
    return exists(source) and _KEY in (metadata_of(Path(source)) or ())


def write_vector(path: Path, vector: Distilled) -> None:
    """Writes a vector's file."""
    write_tensors(path, {"direction": vector.direction}, _KEY, {"format": FORMAT} | dataclasses.asdict(vector.about))


def read_vector(source: str) -> Distilled:
    """Reads a vector's file."""
    require(exists(source), f"There is no file {source}. Make a vector with `jaxctrl vector train`.")
    damaged = f"{source} is damaged, or is not a vector. Copy it again, or make one with `jaxctrl vector train`."
    tensors, text = read_tensors(Path(source), _KEY, damaged)
    about = parse_versioned(About, text, damaged, source=source, field="format", newest=FORMAT)
    require(tensors.keys() == {"direction"} and tensors["direction"].ndim == 2, damaged)
    return Distilled(tensors["direction"], about)


def write_gguf(path: Path, direction: Float[np.ndarray, "layers width"], family: str) -> None:
    """Writes a control vector for llama.cpp."""
    import gguf

    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(whole := Path(folder, "vector.gguf"), "controlvector")
        writer.add_string("controlvector.model_hint", family)
        writer.add_int32("controlvector.layer_count", len(direction) - FIRST_GGUF_LAYER)
        for layer in range(FIRST_GGUF_LAYER, len(direction)):
            writer.add_tensor(f"direction.{layer - 1}", direction[layer].astype(np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        write_atomically(path, whole.read_bytes())
