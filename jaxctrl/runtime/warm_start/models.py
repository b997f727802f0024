"""Copies of a model's weights and tokenizer that open at once, with no conversion and without transformers."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tokenizers

from jaxctrl.core import platform
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.models.folder import read_tokenizer
from jaxctrl.runtime.warm_start import disk_cache as shelves

_WEIGHTS = shelves.Shelf("weights", 8 * 2**30)
_TOKENIZERS = shelves.Shelf("tokenizers", 2**28)
WRITER = "jaxctrl-weights"
_SMALLEST_COPIED = 2**26
_LOWEST_PRIORITY = 19
_FACTS = ("chat_template", "all_special_ids", "bos_token_id", "eos_token_id", "added_tokens_encoder")
_PROBES = ("a", " So, the naïve  cat's 2 toys .\n\n\tIt is 猫 🙂")


def weights(folder: Path, dtype: str, read: Callable[[], LanguageModel]) -> LanguageModel:
    """On one CPU device, the weights stay in a mapped file. The first time, a thread writes it."""
    if not shelves.is_open or not platform.on_cpu() or jax.device_count() > 1:
        return read()
    key = f"{folder.resolve()} {dtype}"
    stamp = _stamp(folder)
    if stored := _WEIGHTS.get(key, stamp):
        structure, leaves = stored
        arrays = [data.view(kind).reshape(shape) for data, kind, shape in leaves]
        return jax.tree.unflatten(structure, jax.device_put(arrays, may_alias=True))
    arrays, structure = jax.tree.flatten(model := read())
    if sum(array.nbytes for array in arrays) >= _SMALLEST_COPIED:
        # As bytes, since pickle would copy an array of bfloat16.
        leaves = [(np.asarray(array).reshape(-1).view(np.uint8), array.dtype, array.shape) for array in arrays]
        threading.Thread(target=_store_in_spare_time, args=(key, (structure, leaves), stamp), name=WRITER).start()
    return model


def _store_in_spare_time(key: str, value: Any, stamp: str) -> None:
    if sys.platform == "linux":  # Elsewhere the whole process has one priority.
        os.nice(_LOWEST_PRIORITY)
    _WEIGHTS.put(key, value, stamp)


def tokenizer(folder: Path) -> Any:
    """A stand-in, if one was seen to agree with transformers' tokenizer. Otherwise that one."""
    key = str(folder.resolve())
    stamp = _stamp(folder)
    if stored := _TOKENIZERS.get(key, stamp):
        return StandIn(folder, *stored)
    real = read_tokenizer(folder)
    if shelves.is_open and hasattr(real, "backend_tokenizer"):
        stored = real.backend_tokenizer.to_str(), {name: getattr(real, name) for name in _FACTS}
        if _behaviour(StandIn(folder, *stored)) == _behaviour(real):
            _TOKENIZERS.put(key, stored, stamp)
    return real


class StandIn:
    """Encodes and decodes by itself. For anything else it loads transformers' tokenizer."""

    def __init__(self, folder: Path, definition: str, facts: dict[str, Any]) -> None:
        self._folder = folder
        self._own = tokenizers.Tokenizer.from_str(definition)
        self._own.no_truncation()
        self._own.no_padding()
        vars(self).update(facts)

    def encode(
        self, text: str, add_special_tokens: bool = True, split_special_tokens: bool = False, verbose: bool = True
    ) -> list[int]:
        self._own.encode_special_tokens = split_special_tokens
        return self._own.encode(text, add_special_tokens=add_special_tokens).ids

    def decode(self, token_ids: Sequence[int], clean_up_tokenization_spaces: bool = False) -> str:
        return self._own.decode(list(token_ids), skip_special_tokens=False)

    def convert_ids_to_tokens(self, token: int) -> str | None:
        return self._own.id_to_token(token)

    def get_vocab(self) -> dict[str, int]:
        return self._own.get_vocab()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.real, name)

    @functools.cached_property
    def real(self) -> Any:
        return read_tokenizer(self._folder)


def _behaviour(tokenizer: Any) -> list[Any]:
    texts = [*_PROBES, " ".join(list(tokenizer.added_tokens_encoder)[:10])]
    options: Any = ({}, {"add_special_tokens": False}, {"add_special_tokens": False, "split_special_tokens": True})
    encoded = [tokenizer.encode(text, verbose=False, **own) for text in texts for own in options]
    return [*encoded, *(tokenizer.decode(ids, clean_up_tokenization_spaces=False) for ids in encoded)]


def _stamp(folder: Path) -> str:
    files = ((path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file())
    return str([(name, about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns) for name, about in files])
