"""A tiny random GPT-2, and other things that several tests need."""

import contextlib
import functools
import http.server
import json
import os
import shutil
import string
import struct
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers.pre_tokenizers import ByteLevel

import jaxctrl
from jaxctrl.engine.decoders import decoder_of
from jaxctrl.requests.planner import Planner
from jaxctrl.runtime import sharing

ROOT = Path(__file__).parents[1]
DATA = ROOT / "tests" / "data"
OPTIMISED = {"xla_backend_optimization_level": 1}
QUICK_COMPILING = "--xla_cpu_parallel_codegen_split_count=1 --xla_llvm_disable_expensive_passes=true"
if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it has retired.
    QUICK_COMPILING += " --xla_cpu_use_fusion_emitters=false"

SPACE = "\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}"
TOKENS = [*sorted(ByteLevel.alphabet()), *(SPACE + letter for letter in string.ascii_lowercase), "<|endoftext|>"]
VOCAB, END, WIDTH = len(TOKENS), len(TOKENS) - 1, 16
CONFIG = {
    "model_type": "gpt2",
    "vocab_size": VOCAB,
    "n_positions": 96,
    "n_embd": WIDTH,
    "n_layer": 2,
    "n_head": 2,
    "bos_token_id": END,
    "eos_token_id": END,
}

decode = jax.jit(jaxctrl.decode, static_argnames="length")


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def records(self):
        assert self.code == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]

    def assert_refused(self, *fragments):
        assert self.code != 0
        assert self.out == ""
        assert self.err.count("jaxctrl: error:") == 1
        for fragment in fragments:
            assert fragment in self.err


def request(prompt, **options):
    return Planner(options).request(prompt)


def spec(**options):
    return Planner(options).spec()


def decoder(prompt, **options):
    """The arrays of a request's row."""
    planner = Planner(options)
    request = planner.request(prompt)
    return sharing.joined(*sharing.split(decoder_of(request, planner.objective(request.spec), None, None)))


def keys(rows, seed=0):
    return jaxctrl.sample_keys(seed, 0, np.arange(rows))


def bag(*tokens):
    return jaxctrl.BagOfWords.from_tokens(tokens or (5, 6, 7), VOCAB)


def head(target=1, seed=0):
    rng = np.random.default_rng(seed)
    return jaxctrl.LinearHead(rng.normal(size=(3, WIDTH)).astype("f"), rng.normal(size=3).astype("f"), target)


def random_state_dict(vocab=VOCAB, seed=0):
    shapes = {"wte.weight": (vocab, WIDTH), "wpe.weight": (CONFIG["n_positions"], WIDTH)}
    modules = {"ln_f": (WIDTH,)}
    for layer in range(CONFIG["n_layer"]):
        modules |= {
            f"h.{layer}.ln_1": (WIDTH,),
            f"h.{layer}.ln_2": (WIDTH,),
            f"h.{layer}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{layer}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{layer}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"h.{layer}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    for name, shape in modules.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(seed)
    return {
        name: (0.25 * rng.normal(size=shape) + ("ln_" in name and "weight" in name)).astype("f")
        for name, shape in shapes.items()
    }


def save_model(folder, weights=None, **config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(TOKENS)}))
    merges = "".join(f"{SPACE} {letter}\n" for letter in string.ascii_lowercase)
    (folder / "merges.txt").write_text(f"#version: 0.2\n{merges}", encoding="utf-8")
    save_file(weights or random_state_dict(), folder / "model.safetensors")
    return folder


def save_legacy_state_dict(path, tensors):
    """Writes float32 tensors in PyTorch's legacy format, opcode by opcode."""

    def text(value):
        return b"X" + struct.pack("<I", len(value)) + value.encode()

    def numbers(*values):
        return b"".join(b"J" + struct.pack("<i", value) for value in values)

    state = b"ccollections\nOrderedDict\n)R("
    for name, array in tensors.items():
        storage = (
            b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text(name) + text("cpu") + numbers(array.size) + b"NtQ"
        )
        layout = (
            numbers(0) + b"(" + numbers(*array.shape) + b"t(" + numbers(*(step // 4 for step in array.strides)) + b"t"
        )
        state += text(name) + b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + layout + b"\x89NtR"
    magic = b"\x8a\x0a" + (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
    pickles = [magic, numbers(1001), b"}", state + b"u", b"](" + b"".join(map(text, tensors)) + b"e"]
    storages = [struct.pack("<q", array.size) + array.tobytes() for array in tensors.values()]
    path.write_bytes(b"".join(b"\x80\x02" + body + b"." for body in pickles) + b"".join(storages))
    return path


def save_head(path, weight=None):
    attribute = head()
    weight = attribute.weight if weight is None else weight
    return save_legacy_state_dict(path, {"mlp.weight": weight, "mlp.bias": attribute.bias})


def shared(name):
    """A file of other people's data, which is not part of this repository."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs {name} in ../shared/data")
    return path


def skip_without_flax_transformers():
    return pytest.importorskip("transformers.models.gpt2.modeling_flax_gpt2", reason="needs transformers 4")


def with_optimised_code():
    """The environment for a process whose arithmetic outweighs its compiling."""
    return os.environ | {"XLA_FLAGS": f"--xla_backend_optimization_level=1 {QUICK_COMPILING}", "USE_TORCH": "0"}


def python(*arguments, cwd=ROOT, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, **options)


@contextlib.contextmanager
def serving(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def serve_command(*flags):
    """Gives the process and its address."""
    command = [sys.executable, "-m", "jaxctrl", "serve", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=os.environ | {"USE_TORCH": "0"}) as process:
        try:
            yield process, next(line for line in process.stderr if "playground" in line).split()[4].rstrip(",")
        finally:
            process.kill()


def chromium():
    return shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("needs Chromium")


def assert_true_float32(module_text):
    products = [line for line in module_text.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)
    assert "callback" not in module_text


LLAMA_CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCAB,
    "hidden_size": WIDTH,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 96,
}


def random_llama(**changes):
    """The weights and config of a tiny Llama. NumPy's legacy generator never changes its numbers."""
    config = LLAMA_CONFIG | changes
    head_width = config.get("head_dim", WIDTH // 4)
    queries, keys = 4 * head_width, config["num_key_value_heads"] * head_width
    attention = {"q": (queries, WIDTH), "k": (keys, WIDTH), "v": (keys, WIDTH), "o": (WIDTH, queries)}
    mlp = {"gate": (24, WIDTH), "up": (24, WIDTH), "down": (WIDTH, 24)}
    biased = [*attention] * config.get("attention_bias", 0) + [*mlp] * config.get("mlp_bias", 0)
    biased += [*"qkv"] * (config["model_type"] == "qwen2")
    shapes = {"model.embed_tokens.weight": (VOCAB, WIDTH), "model.norm.weight": (WIDTH,)}
    shapes |= {} if config.get("tie_word_embeddings") else {"lm_head.weight": (VOCAB, WIDTH)}
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        shapes |= {f"{layer}.{name}_layernorm.weight": (WIDTH,) for name in ("input", "post_attention")}
        for name, shape in (attention | mlp).items():
            module = f"{layer}.{'mlp' if name in mlp else 'self_attn'}.{name}_proj"
            shapes |= {f"{module}.weight": shape} | ({f"{module}.bias": shape[:1]} if name in biased else {})
    rng = np.random.RandomState(0)
    weights = {name: (0.3 * rng.normal(size=shape) + ("norm" in name)).astype("f") for name, shape in shapes.items()}
    return weights, config


def save_llama(folder, **changes):
    weights, config = random_llama(**changes)
    tokenizer = jaxctrl.load_model(save_model(folder)).tokenizer
    tokenizer.chat_template = "[{{ messages[0].content }}]{% if add_generation_prompt %}>{% endif %}"
    tokenizer.save_pretrained(folder)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def labelled_rows(count=40):
    """Two classes that use different letters."""
    rng = np.random.default_rng(0)
    letters = {"early": list("abcd"), "very_late": list("wxyz")}
    return [
        (label, " ".join(rng.choice(letters[label], rng.integers(4, 8)))) for label in letters for _ in range(count)
    ]


def save_labelled(path, rows=None):
    path.write_text("".join(f"{label}\t{text}\n" for label, text in rows or labelled_rows()))
    return path


def save_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
