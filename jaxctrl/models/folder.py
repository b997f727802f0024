"""Models as transformers saves them, in a folder or on the Hugging Face hub."""

import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import huggingface_hub as hub  # It imports each part only when that is first used.
import numpy as np
from flax import serialization, traverse_util
from safetensors import SafetensorError, safe_open

from jaxctrl.core.lm.contract import Weights
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.io.atomic import write_atomically
from jaxctrl.io.cache_folder import private_or_temporary
from jaxctrl.io.digests import digest
from jaxctrl.io.stored import parse_stored
from jaxctrl.io.text import read_bytes, read_text
from jaxctrl.models.torch_file import read_state_dict
from jaxctrl.settings import Values

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

logger = logging.getLogger(__name__)

PYTORCH_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
_WEIGHTS = (*PYTORCH_WEIGHTS, "flax_model.msgpack")
_INDEX = ".index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.json", "vocab.txt", "*.model")
_SMALL_FILES = ["*config.json", *_VOCABULARIES, "merges.txt", "bpe.codes", "*_tokens*.json", "*.jinja", f"*{_INDEX}"]


def locate(name: str, check_config: Callable[[Values], object] = dict, formats: Sequence[str] = _WEIGHTS) -> Path:
    """Returns a model's folder, which is downloaded once its config has passed. No `formats` means no weights."""
    if Path(name).is_dir():
        return Path(name)
    with _explained(name, "model", "gpt2"):
        config = hub.try_to_load_from_cache(name, "config.json")
        if isinstance(config, str) and _is_complete(Path(config).parent, formats):
            return Path(config).parent
        logger.info("Downloading %s", name)
        # A repository often has its weights in several formats, of which the first that is there is enough.
        for weights in ([], *([each, each.replace(".", "-*.")] for each in formats)):
            folder = Path(hub.snapshot_download(name, allow_patterns=[*_SMALL_FILES, *weights]))
            check_config(read_config(folder))
            if _has_weights(folder, formats):
                return folder
    # When the network fails, the hub's client returns what it has and says nothing.
    raise JaxctrlError(f"No weights of {name} arrived. Check the network, and that it has one of {', '.join(formats)}.")


def locate_adapter(name: str | Path, files: Sequence[str], weights: Sequence[str]) -> Path:
    """Returns an adapter's folder. A name is the hub's only if it reads OWNER/NAME, and there is no folder OWNER."""
    path = Path(name)
    if path.is_absolute() or len(path.parts) != 2 or path.parent.exists():
        return path
    repository = str(name)
    with _explained(repository, "adapter", "OWNER/NAME"):
        cached = [hub.try_to_load_from_cache(repository, file) for file in weights]
        folder = next((Path(file).parent for file in cached if isinstance(file, str)), None)
        if folder and _fetched_mark(folder).exists():
            return folder
        # PEFT caches only its own two files. And when the network fails, a download returns what is there.
        try:
            hub.model_info(repository, revision="main")
        except Exception:
            if folder is None:
                raise
            logger.warning("The hub cannot be reached, so %s has only the files that are cached.", name)
            return folder
        logger.info("Downloading %s", name)
        folder = Path(hub.snapshot_download(repository, allow_patterns=[*files, *weights]))
        write_atomically(_fetched_mark(folder), b"")
        return folder


def _fetched_mark(snapshot: Path) -> Path:
    """Returns the file which says that we have fetched all of a snapshot that we read."""
    return private_or_temporary("adapters") / digest(str(snapshot)).short


@contextlib.contextmanager
def _explained(name: str, kind: str, example: str) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except JaxctrlError:
        raise
    except GatedRepoError:
        raise JaxctrlError(
            f"{name} is gated. Accept its licence on the hub, and log in with `hf auth login`."
        ) from None
    except Exception as error:  # The hub's client raises the errors of whichever HTTP library it uses.
        require("No space left" not in str(error), f"The disk is full, so {name} cannot be saved. Free some space.")
        raise JaxctrlError(
            f"Cannot find the {kind} {name!r}. Give a folder, or a name on the Hugging Face hub such as {example}, "
            f"and check the network ({type(error).__name__})."
        ) from None


def _is_complete(folder: Path, formats: Sequence[str]) -> bool:
    return _has_vocabulary(folder) and _has_weights(folder, formats)


def _has_weights(folder: Path, formats: Sequence[str]) -> bool:
    try:
        return not formats or all(path.exists() for path in _weight_files(folder, formats))
    except JaxctrlError:
        return False


def _has_vocabulary(folder: Path) -> bool:
    return any(any(folder.glob(name)) for name in _VOCABULARIES)


def _weight_files(folder: Path, formats: Sequence[str] = _WEIGHTS) -> list[Path]:
    found = [path for name in formats for path in (folder / name, folder / (name + _INDEX)) if path.exists()]
    require(found, f"{folder} has no weights. It needs one of {', '.join(_WEIGHTS)}.")
    if not found[0].name.endswith(_INDEX):
        return found[:1]
    return [folder / name for name in sorted(set(_read_object(found[0]).get("weight_map", {}).values()))]


def _read_object(path: Path) -> Values:
    return parse_stored(Values, read_text(path), f"{path} is not a JSON object. Save or fetch the model again.")


def read_config(folder: Path) -> Values:
    """Reads a model's `config.json`."""
    return _read_object(folder / "config.json")


def read_generation_config(folder: Path) -> Values:
    """Reads the settings of transformers' `generate`. Older models have them in their config."""
    path = folder / "generation_config.json"
    return _read_object(path) if path.exists() else {"eos_token_id": read_config(folder).get("eos_token_id")}


def read_chat_template(folder: Path) -> str | dict[str, str] | None:
    """Reads a folder's chat template, or several by name, or None."""
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path)
    named = _tokenizer_config(folder).get("chat_template")
    return {each["name"]: each["template"] for each in named} if isinstance(named, list) else named


def read_special_tokens(folder: Path) -> dict[str, str]:
    """Returns the start and the end token that a folder's tokenizer names."""
    named = _read_object(path) if (path := folder / "special_tokens_map.json").exists() else {}
    named |= _tokenizer_config(folder)
    tokens = {role: named[role] for role in ("bos_token", "eos_token") if named.get(role)}
    return {role: token["content"] if isinstance(token, dict) else token for role, token in tokens.items()}


def _tokenizer_config(folder: Path) -> Values:
    return _read_object(path) if (path := folder / "tokenizer_config.json").exists() else {}


def read_tokenizer(folder: Path) -> "PreTrainedTokenizerBase":
    """Loads a folder's tokenizer."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast, __version__

    remedy = "Save one there with tokenizer.save_pretrained(folder)."
    require(_has_vocabulary(folder), f"{folder} has no tokenizer. {remedy}")
    about = _tokenizer_config(folder)
    options: Values = {}
    # transformers 4 knows neither the name that 5 gives to the general class, nor its list of special tokens.
    kind = PreTrainedTokenizerFast if about.get("tokenizer_class") == "TokenizersBackend" else AutoTokenizer
    if __version__.startswith("4.") and isinstance(extra := about.get("extra_special_tokens"), list):
        options = {"extra_special_tokens": {}, "additional_special_tokens": extra}
    try:
        return kind.from_pretrained(folder, trust_remote_code=False, **options)
    except Exception as error:  # The tokenizers library raises plain Exception.
        if not (folder / "tokenizer.json").exists() and any(folder.glob("*.model")):
            remedy = "A SentencePiece model needs two more packages: run `pip install sentencepiece protobuf`."
        raise JaxctrlError(f"Cannot read the tokenizer in {folder} ({type(error).__name__}). {remedy}") from None


def parameter_count(weights: Weights) -> int:
    """Counts the weights. GPT-2's files also hold each layer's causal mask, which is never loaded."""
    if isinstance(weights, _Safetensors):
        sizes = weights.sizes
    else:
        sizes = {str(path): np.size(leaf) for path, leaf in traverse_util.flatten_dict(dict(weights), sep=".").items()}
    return sum(size for name, size in sizes.items() if not name.endswith((".attn.bias", ".attention.bias")))


def read_weights(folder: Path) -> Weights:
    """Reads a PyTorch state dict or a Flax parameter tree, whichever the folder holds."""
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


def read_tensors(paths: list[Path]) -> Weights:
    """Opens a folder's weights."""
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
