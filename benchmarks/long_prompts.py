"""Measures the memory that a long prompt takes beside the weights and one cache, against a short prompt's."""

import argparse
import json
import tempfile

import jax
from jaxtyping import PyTree

import jaxctrl
from benchmarks.__main__ import python
from benchmarks.worker import peak_resident_bytes
from jaxctrl.engine.sizes import capacity_bucket

_SHORT = 400
_LONG = 4000
_LENGTH = 8


def _bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def measure(name: str, tokens: int) -> dict[str, int]:
    """Continues a prompt of so many tokens. The peak is that of the whole process."""
    jaxctrl.configure_process()
    pretrained = jaxctrl.load_model(name)
    jaxctrl.generate(" a" * tokens, model=pretrained, length=_LENGTH, chat=False)
    cache = pretrained.model.cache_shapes(1, capacity_bucket(tokens + _LENGTH))
    return {"peak": peak_resident_bytes(), "weights": _bytes(pretrained.model), "cache": _bytes(cache)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.long_prompts", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.tokens:
        print(json.dumps(measure(arguments.model, arguments.tokens)))
        return

    beside = {}
    print("| Tokens | Peak, MB | Weights | Cache | Beside them |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        for tokens in (_SHORT, _LONG):
            command = ("-m", "benchmarks.long_prompts", "--model", arguments.model, "--tokens", tokens)
            # The first run compiles, whose memory would hide the prompt's.
            _, sizes = (json.loads(python(*command, JAXCTRL_CACHE=cache, USE_TORCH="0")) for _ in range(2))
            beside[tokens] = sizes["peak"] - sizes["weights"] - sizes["cache"]
            cells = (f"{size / 1e6:.0f}" for size in (*sizes.values(), beside[tokens]))
            print(f"| {tokens:,} | {' | '.join(cells)} |", flush=True)
    print(f"\nLong over short: {beside[_LONG] / beside[_SHORT]:.2f}")


if __name__ == "__main__":
    main()
