"""Models as transformers saves them, in a folder or on the Hugging Face hub."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax import serialization, traverse_util
from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError
from safetensors import SafetensorError, safe_open

from jaxctrl.errors import JaxctrlError, require
from jaxctrl.models.torch_file import read_state_dict
from jaxctrl.support.sources import listed
from jaxctrl.support.stored import parse_stored
from jaxctrl.support.text import read_bytes, read_text

logger = logging.getLogger(__name__)

_WEIGHTS = ("model.safetensors", "flax_model.msgpack", "pytorch_model.bin")
PYTORCH_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_INDEX = ".index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "tokenizer.model")
_GENERATION = "generation_config.json"
_SMALL_FILES = [
    "config.json",
    _GENERATION,
    *_VOCABULARIES,
    "merges.txt",
    "tokenizer_config.json",
    "*_tokens*.json",
    "*.jinja",
    "sp*.model",
    f"*{_INDEX}",
]


def locate(name: str, check_config: Callable[[dict[str, Any]], Any] = dict, formats: Sequence[str] = _WEIGHTS) -> Path:
    """The folder of a model, downloaded if need be once its config has passed. A cached model needs no network."""
    if Path(name).is_dir():
        return Path(name)
    try:
        with contextlib.suppress(FileNotFoundError):
            if _is_complete(folder := Path(snapshot_download(name, local_files_only=True)), formats):
                _fetch_generation_config(name, folder)
                return folder
        logger.info("Downloading %s", name)
        folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES))
        check_config(read_config(folder))
        # A repository often has its weights in several formats. A mirror may not know a commit by its hash, so we
        # ask for the main branch again, with the small files in case it has moved.
        for weights in formats:
            if not _is_complete(folder, formats):
                wanted = [*_SMALL_FILES, weights, weights.replace(".", "-*.")]
                folder = Path(snapshot_download(name, allow_patterns=wanted))
        _fetch_generation_config(name, folder)
        # When the network fails, the hub's client returns what it has and says nothing.
        require(
            _has_weights(folder, formats),
            f"No weights of {name} arrived. Check the network, and that it has one of {', '.join(formats)}.",
        )
        return folder
    except JaxctrlError:
        raise
    except GatedRepoError:
        raise JaxctrlError(
            f"{name} is gated. Accept its licence on the hub, and log in with `hf auth login`."
        ) from None
    except Exception as error:  # The hub's client raises the errors of whichever HTTP library it uses.
        require("No space left" not in str(error), f"The disk is full, so {name} cannot be saved. Free some space.")
        raise JaxctrlError(
            f"Cannot find the model {name!r}. Give a folder, or a name on the Hugging Face hub such as gpt2, "
            f"and check the network ({type(error).__name__})."
        ) from None


def _fetch_generation_config(name: str, folder: Path) -> None:
    """An earlier download may lack it. The hub's client remembers if there is none, so it is asked for once."""
    if try_to_load_from_cache(name, _GENERATION, revision=folder.name) is None:
        with contextlib.suppress(Exception):
            hf_hub_download(name, _GENERATION, revision=folder.name)


def _is_complete(folder: Path, formats: Sequence[str]) -> bool:
    return _has_vocabulary(folder) and _has_weights(folder, formats)


def _has_weights(folder: Path, formats: Sequence[str]) -> bool:
    try:
        return all(path.exists() for path in _weight_files(folder, formats))
    except JaxctrlError:
        return False


def _has_vocabulary(folder: Path) -> bool:
    return any((folder / name).exists() for name in _VOCABULARIES)


def _weight_files(folder: Path, formats: Sequence[str] = _WEIGHTS) -> list[Path]:
    found = [path for name in formats for path in (folder / name, folder / (name + _INDEX)) if path.exists()]
    require(found, f"{folder} has no weights. It needs one of {', '.join(_WEIGHTS)}.")
    if not found[0].name.endswith(_INDEX):
        return found[:1]
    return [folder / name for name in sorted(set(_read_object(found[0]).get("weight_map", {}).values()))]


def _read_object(path: Path) -> dict[str, Any]:
    return parse_stored(dict[str, Any], read_text(path), f"{path} is not a JSON object. Save or fetch the model again.")


def read_config(folder: Path) -> dict[str, Any]:
    return _read_object(folder / "config.json")


def read_end_tokens(folder: Path) -> tuple[int, ...]:
    """Those that transformers' `generate` stops at."""
    path = folder / _GENERATION
    ends = (_read_object(path) if path.exists() else read_config(folder)).get("eos_token_id")
    return tuple(end for end in listed(ends) if isinstance(end, int))


def read_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    remedy = "Save one there with tokenizer.save_pretrained(folder)."
    require(_has_vocabulary(folder), f"{folder} has no tokenizer. {remedy}")
    about = _read_object(path) if (path := folder / "tokenizer_config.json").exists() else {}
    # transformers 4 does not know the name that 5 gives to the general class.
    kind = PreTrainedTokenizerFast if about.get("tokenizer_class") == "TokenizersBackend" else AutoTokenizer
    try:
        return kind.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # The tokenizers library raises plain Exception.
        if not (folder / "tokenizer.json").exists() and any(folder.glob("*.model")):
            remedy = "A SentencePiece model needs two more packages: run `pip install sentencepiece protobuf`."
        raise JaxctrlError(f"Cannot read the tokenizer in {folder} ({type(error).__name__}). {remedy}") from None


def parameter_count(weights: Mapping[str, Any]) -> int:
    """GPT-2's files also hold each layer's causal mask, which is never loaded."""
    if isinstance(weights, _Safetensors):
        sizes = weights.sizes
    else:
        sizes = {str(path): np.size(leaf) for path, leaf in traverse_util.flatten_dict(dict(weights), sep=".").items()}
    return sum(size for name, size in sizes.items() if not name.endswith((".attn.bias", ".attention.bias")))


def read_weights(folder: Path) -> Mapping[str, Any]:
    """A PyTorch state dict or a Flax parameter tree, whichever the folder holds."""
    paths = _weight_files(folder)
    if len(paths) > 1 and paths[0].suffix == ".msgpack":
        raise JaxctrlError(f"{folder} has sharded Flax weights. Save them as one file, or as safetensors.")
    if paths[0].suffix == ".msgpack":
        data = read_bytes(paths[0], limit=None)
        try:
            return dict(serialization.msgpack_restore(data))
        except (ValueError, TypeError):
            raise JaxctrlError(f"{paths[0]} is damaged. Save or fetch the model again.") from None
    return read_tensors(paths)


def read_tensors(paths: list[Path]) -> Mapping[str, Any]:
    if all(path.suffix == ".safetensors" for path in paths):
        return _Safetensors(paths)
    return {name: tensor for path in paths for name, tensor in read_state_dict(path).items()}


class _Safetensors(Mapping[str, np.ndarray]):
    """Opens a file anew for each tensor, so that no copy of the whole model stays mapped in memory."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths: dict[str, Path] = {}
        self.sizes: dict[str, int] = {}
        for path in paths:
            try:
                with safe_open(path, framework="numpy") as file:
                    self._paths |= dict.fromkeys(names := file.keys(), path)
                    self.sizes |= {name: math.prod(file.get_slice(name).get_shape()) for name in names}
            except (SafetensorError, OSError):
                raise JaxctrlError(f"{path} is damaged or missing. Save or fetch the model again.") from None

    def __getitem__(self, name: str) -> np.ndarray:
        with safe_open(self._paths[name], framework="numpy") as file:
            return file.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)
