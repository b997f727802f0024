"""Times plain sampling of one row beside llama.cpp, with the same float32 weights. Keep the machine idle.

It needs `llama-bench` on the path: `micromamba install -c conda-forge llama.cpp`.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import gguf
import numpy as np

from benchmarks.__main__ import worker
from benchmarks.cases import Case
from jaxctrl.core.lm.contract import Weights
from jaxctrl.models import folder as model_folder
from jaxctrl.settings import Values

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast

_CASE = Case("plain", "jaxctrl", 1)


def write_model(path: Path, weights: Weights, config: Values, tokenizer: "PreTrainedTokenizerFast") -> Path:
    """Saves a Llama that has a byte-level tokenizer, in float32, as llama.cpp reads it."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    writer.add_rope_freq_base(config.get("rope_theta", 1e4))
    _add_tokenizer(writer, tokenizer, config["vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_width = config["hidden_size"] // config["num_attention_heads"]
    for name, array in weights.items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, where transformers rotates halves.
            array = array.reshape(-1, 2, head_width // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), np.asarray(array, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: "PreTrainedTokenizerFast", size: int) -> None:
    tokens = tokenizer.convert_ids_to_tokens(list(range(size)))
    special = tokenizer.added_tokens_encoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if each in special else gguf.TokenType.NORMAL for each in tokens])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)


def their_speed(model: Path) -> float:
    """Returns tokens a second. `llama-bench` draws none of them, where our time includes that."""
    sizes = ["--n-prompt", "0", "--n-gen", str(_CASE.length), "--repetitions", "1", "--threads", str(os.cpu_count())]
    done = subprocess.run(["llama-bench", "-m", model, *sizes, "-o", "json"], check=True, capture_output=True)
    return json.loads(done.stdout)[0]["avg_ts"]


def our_speed(folder: Path) -> float:
    return 1 / worker(case=_CASE, folder=str(folder), seconds=0)["step_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.llama_cpp", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="a Llama, by name or folder")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not shutil.which("llama-bench"):
        sys.exit("llama-bench is not on the path. Run `micromamba install -c conda-forge llama.cpp`.")

    folder = model_folder.locate(arguments.model)
    parts = (model_folder.read_weights(folder), model_folder.read_config(folder), model_folder.read_tokenizer(folder))
    ratios = []
    print("| jaxctrl, tokens a second | llama.cpp | Ratio |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        converted = write_model(Path(scratch, "model.gguf"), *parts)
        os.sync()
        for _ in range(arguments.rounds):
            ours = our_speed(folder)
            theirs = their_speed(converted)
            ratios.append(ours / theirs)
            print(f"| {ours:.1f} | {theirs:.1f} | {ratios[-1]:.2f} |", flush=True)
    print(f"\nMedian ratio: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    main()
