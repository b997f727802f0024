"""PyTorch state dicts, in the legacy and the zip format, read without PyTorch."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxctrl.errors import JaxctrlError
from jaxctrl.io.text import read_bytes
from jaxctrl.models import inert_pickle
from jaxctrl.models.inert_pickle import Call, Global, Reference

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPES = {
    "DoubleStorage": np.dtype("<f8"),
    "FloatStorage": np.dtype("<f4"),
    "HalfStorage": np.dtype("<f2"),
    "BFloat16Storage": np.dtype(jnp.bfloat16),
    "LongStorage": np.dtype("<i8"),
    "IntStorage": np.dtype("<i4"),
    "ByteStorage": np.dtype("u1"),
    "BoolStorage": np.dtype("?"),
}
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    OverflowError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
)


class _Tensor:
    """A view on a storage, as a pickle describes it."""

    def __init__(self, value: Any) -> None:
        match value:
            case Call(Global("torch._utils._rebuild_parameter"), (inner, *_)):
                value = inner
        match value:
            case Call(
                Global("torch._utils._rebuild_tensor_v2" | "torch._utils._rebuild_tensor"),
                (Reference(("storage", Global(kind), str(key), *_)), int(offset), shape, strides, *_),
            ):
                self.key = key
                self.dtype = _DTYPES[kind.rpartition(".")[2]]
                self.offset = offset
                self.shape = shape
                self.strides = strides
            case _:
                raise ValueError("it holds something other than tensors")

    def view(self, storage: bytes | memoryview) -> np.ndarray:
        size = self.dtype.itemsize
        if not all(isinstance(number, int) and number >= 0 for number in (self.offset, *self.shape, *self.strides)):
            raise ValueError("a tensor has an impossible shape")
        reach = self.offset + sum(
            (length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)
        )
        array = np.ndarray(self.shape, self.dtype, storage, self.offset * size, [step * size for step in self.strides])
        if array.size and max((reach + 1) * size, array.nbytes) > len(storage):
            raise ValueError("a tensor is larger than its storage")
        return array


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    """Reads what `torch.save(module.state_dict(), path)` wrote, running nothing in the file."""
    data = read_bytes(path, limit=None)
    try:
        tensors, storage = _open_zip(data) if data.startswith(b"PK") else _open_legacy(data)
        storages = {key: storage(key) for key in {tensor.key for tensor in tensors.values()}}
        return {name: tensor.view(storages[tensor.key]) for name, tensor in tensors.items()}
    except _DAMAGE as error:
        raise JaxctrlError(
            f"{path} is damaged or is not a PyTorch state dict ({str(error)[:80]}). "
            "Fetch it again, or save it with torch.save(module.state_dict(), path)."
        ) from None


_Opened = tuple[dict[str, _Tensor], Callable[[str], bytes | memoryview]]


def _tensors(stream: io.BytesIO) -> dict[str, _Tensor]:
    state = inert_pickle.load(stream)
    if not isinstance(state, dict):
        raise ValueError("it holds no dictionary")
    return {str(name): _Tensor(value) for name, value in state.items()}


def _open_zip(data: bytes) -> _Opened:
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    # PyTorch never compresses, and refusing to inflate keeps memory within the size of the file.
    compressed = any(member.compress_type != zipfile.ZIP_STORED for member in members.values())
    if compressed or sum(member.file_size for member in members.values()) > len(data):
        raise ValueError("it is compressed")
    if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
        raise ValueError("it is big-endian")
    return _tensors(io.BytesIO(archive.read(members["data.pkl"]))), lambda key: archive.read(members[f"data/{key}"])


def _open_legacy(data: bytes) -> _Opened:
    stream = io.BytesIO(data)
    if inert_pickle.load(stream) != _LEGACY_MAGIC:
        raise ValueError("it lacks PyTorch's magic number")
    _version = inert_pickle.load(stream)
    _system = inert_pickle.load(stream)
    tensors = _tensors(stream)
    item_sizes = {tensor.key: tensor.dtype.itemsize for tensor in tensors.values()}
    keys = inert_pickle.load(stream)
    storages = {}
    start = stream.tell()
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("a storage has no name")
        end = start + 8 + int.from_bytes(data[start : start + 8], "little") * item_sizes[key]
        if end > len(data):
            raise ValueError("it ends too soon")
        storages[key] = memoryview(data)[start + 8 : end]
        start = end
    return tensors, storages.__getitem__
