"""A GPT-2 folder with random weights. Timing depends on the shapes alone."""

import dataclasses
import itertools
import json
import string
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers.pre_tokenizers import ByteLevel

from jaxctrl.core.lm.families.gpt2_weights import GPT2Config

_SPACE = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"


def save_random_model(folder: Path, config: GPT2Config) -> Path:
    """Its vocabulary has the bytes, and after a space the strings of lower-case letters, shortest first."""
    width = config.n_embd
    rng = np.random.default_rng(0)
    shapes: dict[str, tuple[int, ...]] = {"ln_f": (width,)}
    for layer in range(config.n_layer):
        block = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
        block |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
        shapes |= {f"h.{layer}.{name}": shape for name, shape in block.items()}
    tensors = {f"{name}.bias": np.zeros(shape[-1], np.float32) for name, shape in shapes.items()}
    for name, shape in (shapes | {"wte": (config.vocab_size, width), "wpe": (config.n_positions, width)}).items():
        tensors[f"{name}.weight"] = 0.02 * rng.standard_normal(shape, np.float32) + (len(shape) == 1)

    spellings = (
        letters for size in itertools.count(1) for letters in itertools.product(string.ascii_lowercase, repeat=size)
    )
    words = [_SPACE + "".join(letters) for letters in itertools.islice(spellings, config.vocab_size - 257)]
    tokens = [*sorted(ByteLevel.alphabet()), *words, "<|endoftext|>"]
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(dataclasses.asdict(config) | {"model_type": "gpt2"}))
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    merges = "".join(f"{word[:-1]} {word[-1]}\n" for word in words)
    (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}", encoding="utf-8")
    return folder
