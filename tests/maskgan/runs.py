"""A toy corpus, and settings that train on it in seconds."""

import jax
import numpy as np

from jaxctrl.maskgan.training.run_folder import RunFolder

SHORT = {"steps": 4, "evaluate_every": 2}
PLAIN = {"weight_decay": 0.1, "dropout": 0.15, "word_dropout": 0.0, "averaging": 0.0, "softmax_stride": 1, "carry": 0.0}
"""The stored runs of earlier formats have these, so they share compiled code with the tests that do too."""

CONFIG = {
    "width": 16,
    "layers": 1,
    "window": 8,
    "validation_windows": 8,
    "validation_samples": 8,
    "lm": PLAIN | {"steps": 150, "evaluate_every": 75, "batch_size": 8, "window": 8, "learning_rate": 0.03},
    "maskmle": PLAIN | {"steps": 20, "evaluate_every": 10, "batch_size": 8, "learning_rate": 4e-3},
    "warmup": SHORT | {"lm_steps": 2},
    "maskgan": SHORT
    | {"learning_rate": 3e-4, "batch_size": 8, "discriminator_steps": 2, "baseline": "moving_average", "dropout": 0.1}
    | {"critic_learning_rate": 0.03},
    "seqgan": SHORT | {"batch_size": 4, "warmup_steps": 2, "rollouts": 1, "filters": 1},
}

KILLED_WHILE_SAVING = """
import os, signal, sys
from jaxctrl.cli.app import main
stage, step, *arguments = sys.argv[1:]
def kill(event, details):
    if event == "os.rename" and str(details[1]).endswith(f"/{stage}/{step}"):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
main(arguments)
"""


def write_corpus(path, seed=0, lines=200):
    rng = np.random.default_rng(seed)
    sentences = [
        f"the {rng.choice(['cat', 'dog', '<unk>'])} sat on a {rng.choice(['mat', 'log'])}" for _ in range(lines)
    ]
    path.write_text("\n".join(sentences))
    return path


def write_config(path, config=CONFIG):
    tables = {name: value for name, value in config.items() if isinstance(value, dict)}
    lines = [f"{name} = {value!r}" for name, value in config.items() if name not in tables]
    lines += [f"{table}.{name} = {value!r}" for table, values in tables.items() for name, value in values.items()]
    path.write_text("\n".join(lines))
    return path


def assert_same_weights(first, second, stages, tolerance=0.0):
    for stage in stages:
        for part in ("state", "best"):
            trees = (RunFolder(folder).checkpoints(stage).load(part) for folder in (first, second))
            jax.tree.map(
                lambda ours, theirs: np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance), *trees
            )
