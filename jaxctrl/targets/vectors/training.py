"""Distilling an instruction into a vector, for `generate` or for llama.cpp."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import jax
import numpy as np
from jaxtyping import Array

from jaxctrl.core.finetuning import distillation
from jaxctrl.core.finetuning.distillation import Lesson, Replies
from jaxctrl.engine.runs import Run
from jaxctrl.errors import require
from jaxctrl.io.atomic import require_new
from jaxctrl.io.results import Result
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.requests.methods.plain import PlainKind
from jaxctrl.requests.planner import Planner
from jaxctrl.runtime.compiling import Program
from jaxctrl.runtime.sharing import Tree
from jaxctrl.settings import check
from jaxctrl.targets.contract import Reader
from jaxctrl.targets.ordinary_text import ordinary_openings, ordinary_requests
from jaxctrl.targets.vectors.file import FIRST_GGUF_LAYER, About, Distilled, write_gguf, write_vector
from jaxctrl.targets.vectors.target import StoredVector
from jaxctrl.training.loop import ProgressFn

_REPLY_TOKENS = 31
_BATCH_SIZE = 4
_HELD_OUT = 12
_OPENINGS = 16
_USES_OF_AN_OPENING = 3
_RATE = 2e-4
"""Adam's, as a share of the length of each layer's residual stream."""

_read = Program(distillation.read)
_divergence = Program(distillation.divergence)
_step = Program(distillation.distillation_step)


class VectorReport(Result):
    """Nats a token from the instructed model, without the vector and with it, on so many held-out replies."""

    before: float
    after: float
    replies: int


def train_vector(
    instruction: str,
    out: str | Path,
    *,
    model: ModelLike,
    steps: int = 40,
    seed: int = 0,
    on_progress: ProgressFn | None = None,
) -> VectorReport:
    """Learns a vector for each layer, with which the model replies as it does under the instruction.

    Args:
        instruction: A chat model reads it as its system message and after each request; any other, before each prompt.
        out: The vector's file, which must not exist yet.
        model: The vector serves this model alone.
        steps: Each learns from four replies.
        seed: Decides the replies, and their order.
        on_progress: Is told the stage, and how much of it is done out of how much.
    """
    check("instruction", instruction, str)
    require(instruction.strip(), 'The instruction is empty. Give one, such as "Talk like a pirate".')
    _check(out, steps, seed)
    pretrained = as_pretrained(model)
    direction, report = _distilled(pretrained, instruction, None, steps, seed, on_progress or _silent)
    write_vector(Path(out), Distilled(direction, About(instruction, pretrained.name, pretrained.fingerprint)))
    return report


def export_vector(
    vector: str | Path,
    out: str | Path,
    *,
    model: ModelLike | None = None,
    steps: int = 40,
    seed: int = 0,
    on_progress: ProgressFn | None = None,
) -> VectorReport:
    """Writes a GGUF file for llama.cpp's `--control-vector`.

    llama.cpp adds a vector to the prompt's positions too, and not in the first two layers. So it is fitted again to
    its instruction in that way.

    Args:
        vector: A file from `train_vector`.
        out: The GGUF file, which must not exist yet.
        model: By default, the vector's own.
        steps: As for `train_vector`.
        seed: As for `train_vector`.
        on_progress: As for `train_vector`.
    """
    _check(out, steps, seed)
    target = StoredVector.parse(str(vector))
    pretrained = as_pretrained(model or target.model)
    stored = target.fitted(Reader(pretrained)).stored
    depth = pretrained.model.depth
    require(depth > FIRST_GGUF_LAYER, f"{pretrained.name} has only {depth} layers to steer. Choose a deeper model.")
    direction, report = _distilled(
        pretrained, stored.about.instruction, stored.direction, steps, seed, on_progress or _silent
    )
    write_gguf(Path(out), direction, type(pretrained.model).__name__.lower())
    return report


def _check(out: str | Path, steps: int, seed: int) -> None:
    check("steps", steps, int, ge=1)
    check("seed", seed, int, ge=0)
    require_new(Path(out))


def _silent(stage: str, done: int, total: int) -> None:
    pass


def _distilled(
    pretrained: Pretrained, instruction: str, to_export: np.ndarray | None, steps: int, seed: int, report: ProgressFn
) -> tuple[np.ndarray, VectorReport]:
    """Fits a direction. Given one `to_export`, it starts from that, and applies it as llama.cpp does."""
    model = pretrained.for_gradients
    is_for_gguf = to_export is not None
    lessons, lengths = _lessons(pretrained, instruction, is_for_gguf, seed, report)
    taught, held_out = np.split(np.arange(len(lessons.instructed)), [-_HELD_OUT])
    is_used = np.arange(model.depth) >= (FIRST_GGUF_LAYER if is_for_gguf else 0)
    nothing = np.zeros((model.depth, model.width), np.float32)
    direction = nothing if to_export is None else to_export * is_used[:, None]
    moments = distillation.ADAM.init(cast(Array, direction))
    rng = np.random.default_rng(seed)
    for step, rows in enumerate(np.resize(rng.permutation(taught), (steps, _BATCH_SIZE))):
        rates = np.float32(_RATE * min(2 * (1 - step / steps), 1) * lengths * is_used)
        direction, moments = jax.device_get(_step(direction, moments, model, _rows_of(lessons, rows), rates))
        report("Fitting", step + 1, steps)

    def measured(direction: np.ndarray) -> float:
        parts = [_rows_of(lessons, rows) for rows in held_out.reshape(-1, _BATCH_SIZE)]
        sizes = [part.replies.present.sum() for part in parts]
        return float(np.average([_divergence(direction, model, part) for part in parts], weights=sizes))

    before = measured(nothing)
    after = measured(direction)
    require(
        after < before,
        f"The vector is not saved: on held-out replies it is {after:.3g} nats a token from the instructed model, and "
        f"no vector is {before:.3g}. Give an instruction that changes the model's replies, or more --steps.",
    )
    return direction, VectorReport(before=before, after=after, replies=_HELD_OUT)


def _lessons(
    pretrained: Pretrained, instruction: str, steers_prompts: bool, seed: int, report: ProgressFn
) -> tuple[Lesson, np.ndarray]:
    """Returns the instructed model's replies to ordinary prompts, and the length of each layer's stream."""
    is_chat = pretrained.is_chat_model
    prompts = ordinary_requests() if is_chat else np.repeat(ordinary_openings(_OPENINGS), _USES_OF_AN_OPENING).tolist()
    options = {"model": pretrained, "method": PlainKind.name, "length": _REPLY_TOKENS, "token_healing": False}
    # A small chat model heeds a system message in only some replies, so it is also asked after each request.
    sentence = instruction.strip()
    if sentence[-1].isalnum():
        sentence += "."
    telling = {"system": sentence, "ask": sentence} if is_chat else {"ask": instruction}
    bare, told = (Run(Planner(options | more | {"seed": seed}), prompts) for more in ({}, telling))
    samples = list(told.samples(lambda now: report("Writing", int(now.done), now.total)))
    require(
        not any(sample.failed for sample in samples),
        f"{pretrained.name} gives numbers that are not finite. Check its weights.",
    )
    without, instructed = (_replies(run, [sample.token_ids for sample in samples]) for run in (bare, told))
    hidden = []
    for rows in np.arange(len(prompts)).reshape(-1, _BATCH_SIZE):
        hidden.append(jax.device_get(_read(pretrained.model, _rows_of(instructed, rows))))
        report("Reading", int(rows[-1]) + 1, len(prompts))
    states, lengths = zip(*hidden, strict=True)
    is_steered = (np.arange(without.tokens.shape[1])[None] >= without.places[:, :1]) | steers_prompts
    return Lesson._make((without, np.concatenate(states), is_steered)), np.mean(lengths, axis=0)


def _replies(run: Run, written: Sequence[list[int]]) -> Replies:
    prompts = [request.prompt.token_ids for request in run.requests]
    starts = np.array([len(ids) - 1 for ids in prompts])
    offsets = np.arange(_REPLY_TOKENS + 1)
    tokens = np.zeros((len(prompts), starts.max() + len(offsets)), np.int32)
    for row, prompt, reply in zip(tokens, prompts, written, strict=True):
        row[: len(prompt) + len(reply)] = prompt + reply
    present = offsets <= np.array([[len(ids)] for ids in written])
    return Replies._make((tokens, np.int32(starts[:, None] + offsets), present))


def _rows_of(tree: Tree, rows: np.ndarray) -> Tree:
    return jax.tree.map(lambda leaf: leaf[rows], tree)
