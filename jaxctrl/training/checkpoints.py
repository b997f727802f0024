"""The Orbax checkpoints of one training stage: a folder for each step, of which the latest is kept."""

import shutil
import tempfile
import types
from pathlib import Path

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import PyTree

from jaxctrl.errors import JaxctrlError

_SEPARATOR = "."
_METADATA_BYTES = 2**18


def _orbax() -> types.ModuleType:
    from orbax.checkpoint import v1  # Takes over a second, so only training pays for it.

    return v1


def _named(tree: PyTree) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=_SEPARATOR): leaf for path, leaf in leaves}


class Checkpoints:
    """Saves and loads named parts. Each is stored as a flat dictionary of arrays, tied to no device or class."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def latest(self) -> int | None:
        """Returns the last step that was saved. Orbax gives a folder its name only once it is complete."""
        return max((int(path.name) for path in self.folder.glob("*") if path.name.isdecimal()), default=None)

    def save(self, step: int, **parts: PyTree) -> None:
        """Saves the parts, and removes older steps."""
        arrays = {part: {name: np.asarray(leaf) for name, leaf in _named(tree).items()} for part, tree in parts.items()}
        self._require_room(sum(array.nbytes for array in jax.tree.leaves(arrays)))
        try:
            _orbax().save_checkpointables(self.folder / str(step), arrays)
        except ValueError as error:  # TensorStore's way to report a full disk.
            raise OSError(f"Cannot save a checkpoint in {self.folder}: {str(error)[:120]}") from None
        self.prune()

    def _require_room(self, size: int) -> None:
        """Writes as many bytes, on trial.

        On a full disk, each of Orbax's threads would print a traceback of its own. So this write fails first.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self.folder) as trial:
            trial.write(bytes(size + _METADATA_BYTES))

    def prune(self) -> None:
        """Removes older steps, and what a killed save left behind."""
        if jax.process_index() == 0:
            latest = str(self.latest())
            for path in self.folder.glob("[0-9]*"):
                if path.name != latest:
                    shutil.rmtree(path)

    def load(self, part: str, like: PyTree = None) -> PyTree:
        """Reads a part of the latest checkpoint: in the structure of `like`, or else as nested dictionaries."""
        path = self.folder / str(self.latest())
        try:
            arrays = _orbax().load_checkpointables(path, {part: None})[part]
            if like is None:
                return traverse_util.unflatten_dict(arrays, sep=_SEPARATOR)
            leaves = [np.reshape(arrays[name], np.shape(leaf)) for name, leaf in _named(like).items()]
            return jax.tree.unflatten(jax.tree.structure(like), leaves)
        except Exception as error:  # Orbax and TensorStore raise many kinds, some of them plain.
            raise JaxctrlError(
                f"The checkpoint {path} is damaged ({type(error).__name__}). "
                f"Restore it from a copy, or delete {self.folder} to train that stage again."
            ) from None
