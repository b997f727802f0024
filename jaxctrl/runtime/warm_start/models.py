"""Copies of a model's weights and tokenizer that open at once, with no conversion and without transformers."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np
import tokenizers

from jaxctrl.core import platform
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.runtime.warm_start import disk_cache
from jaxctrl.runtime.warm_start.disk_cache import DiskCache

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_WEIGHTS = DiskCache(
    "weights",
    8 * 2**30,
    sources=("core/lm/**/*.py", "models/folder.py", "models/torch_file.py", "runtime/warm_start/*.py"),
)
_TOKENIZERS = DiskCache("tokenizers", 2**28, sources=("models/folder.py", "runtime/warm_start/*.py"))

WRITER = "jaxctrl-weights"
_SMALLEST_COPIED = 2**26
_LOWEST_PRIORITY = 19
_FACTS = ("chat_template", "all_special_ids", "bos_token_id", "eos_token_id", "added_tokens_encoder")
_PROBES = ("a", " So, the naïve  cat's 2 toys .\n\n\tIt is 猫 🙂")
_WAYS_TO_ENCODE = ((True, False), (False, False), (False, True))

ReadTokenizer = Callable[[Path], "PreTrainedTokenizerBase"]


def model_of(folder: Path, dtype: str, read: Callable[[], LanguageModel]) -> LanguageModel:
    """Returns a folder's model. On one CPU device its weights stay in a mapped file, which a thread first writes."""
    if not disk_cache.is_on or not platform.on_cpu() or jax.device_count() > 1:
        return read()
    key = f"{folder.resolve()} {dtype}"
    stamp = _stamp(folder)
    if stored := _WEIGHTS.get(key, stamp):
        structure, leaves = stored
        arrays = [data.view(kind).reshape(shape) for data, kind, shape in leaves]
        return jax.tree.unflatten(structure, jax.device_put(arrays, may_alias=True))

    model = read()
    arrays, structure = jax.tree.flatten(model)
    if sum(array.nbytes for array in arrays) >= _SMALLEST_COPIED:
        # As bytes, since pickle would copy an array of bfloat16.
        leaves = [(np.asarray(array).reshape(-1).view(np.uint8), array.dtype, array.shape) for array in arrays]
        threading.Thread(target=_store_in_spare_time, args=(key, (structure, leaves), stamp), name=WRITER).start()
    return model


def _store_in_spare_time(key: str, value: object, stamp: str) -> None:
    if sys.platform == "linux":  # Elsewhere the whole process has one priority.
        os.nice(_LOWEST_PRIORITY)
    _WEIGHTS.put(key, value, stamp)


def tokenizer_of(folder: Path, read: ReadTokenizer) -> "PreTrainedTokenizerBase":
    """Returns a stand-in, if one was seen to agree with transformers' tokenizer, and otherwise that one."""
    key = str(folder.resolve())
    stamp = _stamp(folder)
    load_real = functools.partial(read, folder)
    if stored := _TOKENIZERS.get(key, stamp):
        return TokenizerStandIn(load_real, *stored)

    real = load_real()
    if disk_cache.is_on and hasattr(real, "backend_tokenizer"):
        stored = (real.backend_tokenizer.to_str(), {name: getattr(real, name) for name in _FACTS})
        if _behaviour(TokenizerStandIn(load_real, *stored)) == _behaviour(real):
            _TOKENIZERS.put(key, stored, stamp)
    return real


class TokenizerStandIn:
    """Encodes and decodes as transformers' tokenizer does. For anything else it loads that one."""

    def __init__(
        self, load_real: Callable[[], "PreTrainedTokenizerBase"], definition: str, facts: dict[str, object]
    ) -> None:
        self._load_real = load_real
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_truncation()
        self._backend.no_padding()
        vars(self).update(facts)

    def encode(
        self, text: str, add_special_tokens: bool = True, split_special_tokens: bool = False, verbose: bool = True
    ) -> list[int]:
        self._backend.encode_special_tokens = split_special_tokens
        return self._backend.encode(text, add_special_tokens=add_special_tokens).ids

    def decode(self, token_ids: Sequence[int], clean_up_tokenization_spaces: bool = False) -> str:
        return self._backend.decode(list(token_ids), skip_special_tokens=False)

    def convert_ids_to_tokens(self, token: int) -> str | None:
        """Returns one id's token."""
        return self._backend.id_to_token(token)

    def get_vocab(self) -> dict[str, int]:
        """Returns each token's id."""
        return self._backend.get_vocab()

    def __getattr__(self, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.real, name)

    @functools.cached_property
    def real(self) -> "PreTrainedTokenizerBase":
        """transformers' tokenizer."""
        return self._load_real()


def _behaviour(tokenizer: "PreTrainedTokenizerBase") -> tuple[list[list[int]], list[str]]:
    texts = [*_PROBES, " ".join(list(tokenizer.added_tokens_encoder)[:10])]
    encoded = [
        tokenizer.encode(text, add_special_tokens=adds, split_special_tokens=splits, verbose=False)
        for text in texts
        for adds, splits in _WAYS_TO_ENCODE
    ]
    return encoded, [tokenizer.decode(ids, clean_up_tokenization_spaces=False) for ids in encoded]


def _stamp(folder: Path) -> str:
    files = ((path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file())
    return str([(name, about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns) for name, about in files])
