"""Distilling an instruction into a vector, for `generate` or for llama.cpp."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np

from jaxctrl.core.finetuning import distillation
from jaxctrl.core.finetuning.distillation import Lesson
from jaxctrl.engine.runs import Run
from jaxctrl.errors import require
from jaxctrl.evaluation.relevance import nats_from_questions
from jaxctrl.io.atomic import require_new
from jaxctrl.io.results import Result
from jaxctrl.models.loading import ModelLike, as_pretrained
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import continuation_log_probs
from jaxctrl.requests.planner import Planner
from jaxctrl.runtime.compiling import Program
from jaxctrl.runtime.sharing import Tree
from jaxctrl.settings import Values, check
from jaxctrl.targets.contract import Direction, Reader
from jaxctrl.targets.ordinary_text import ordinary_openings, ordinary_requests
from jaxctrl.targets.vectors.file import FIRST_GGUF_LAYER, About, Distilled, write_gguf, write_vector
from jaxctrl.targets.vectors.target import StoredVector
from jaxctrl.training import directions
from jaxctrl.training.loop import ProgressFn

_REPLY_TOKENS = 31
_BATCH_SIZE = 4
_HELD_OUT = 12
_OPENINGS = 16
_USES_OF_AN_OPENING = 3
_DRAFTS_OF_A_REPLY = 2
_CHECKS_OF_A_REQUEST = 2
_NATS_OF_AN_ANSWER = 10.0
"""A reply answers if its request makes it this much likelier than another request does."""

_LEAST_SHARE_OF_ANSWERS = 0.5

_loss = Program(distillation.loss)


class VectorReport(Result):
    """Nats a token from the instructed model, without the vector and with it, on so many held-out replies.

    For a chat model, `train_vector` also gives the share of fresh replies that answer, without the vector and with it.
    """

    before: float
    after: float
    replies: int
    answered_before: float | None = None
    answered_after: float | None = None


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
    vector = Distilled(direction, About(instruction, pretrained.name, pretrained.fingerprint))
    if pretrained.is_chat_model:
        report.answered_before, report.answered_after = _require_answers(
            pretrained, vector, seed, on_progress or _silent
        )
    write_vector(Path(out), vector)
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
    pretrained: Pretrained, instruction: str, to_export: Direction | None, steps: int, seed: int, report: ProgressFn
) -> tuple[Direction, VectorReport]:
    """Fits a direction. Given one `to_export`, it starts from that, and applies it as llama.cpp does."""
    model = pretrained.for_gradients
    is_for_gguf = to_export is not None
    lessons, lengths = _lessons(pretrained, instruction, is_for_gguf, seed, report)
    taught, held_out = np.split(np.arange(len(lessons.is_steered)), [-_HELD_OUT])
    is_used = np.arange(model.depth) >= (FIRST_GGUF_LAYER if is_for_gguf else 0)
    nothing = np.zeros((model.depth, model.width), np.float32)

    def batches() -> Iterator[Lesson]:
        order = np.random.default_rng(seed).permutation(taught)
        for step, rows in enumerate(np.resize(order, (steps, _BATCH_SIZE)), start=1):
            yield _rows_of(lessons, rows)
            report("Fitting", step, steps)

    def measured(direction: Direction) -> float:
        parts = [_rows_of(lessons, rows) for rows in held_out.reshape(-1, _BATCH_SIZE)]
        sizes = [part.replies.present.sum() for part in parts]
        return float(np.average([_loss(direction, model, part) for part in parts], weights=sizes))

    start = nothing if to_export is None else to_export * is_used[:, None]
    direction = directions.fitted_direction(pretrained, start, batches(), steps, lengths * is_used)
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
    # A small chat model heeds a system message in only some replies, so it is also asked after each request.
    sentence = instruction.strip()
    if sentence[-1].isalnum():
        sentence += "."
    telling = {"system": sentence, "ask": sentence, "samples": _DRAFTS_OF_A_REPLY} if is_chat else {"ask": instruction}
    told = _run(pretrained, prompts, seed, telling)
    bare_prompts = _prompts_of(_run(pretrained, prompts, seed, {}))
    told_prompts = _prompts_of(told)
    replies = _written(told, "Writing", report)
    if is_chat:
        replies = _filtered(pretrained, bare_prompts, told_prompts, replies)

    without = directions.padded_replies(bare_prompts, replies, _REPLY_TOKENS)
    instructed = directions.padded_replies(told_prompts, replies, _REPLY_TOKENS)
    hidden = []
    for rows in np.arange(len(prompts)).reshape(-1, _BATCH_SIZE):
        hidden.append(jax.device_get(directions.read(pretrained.model, _rows_of(instructed, rows))))
        report("Reading", int(rows[-1]) + 1, len(prompts))
    states, lengths = zip(*hidden, strict=True)
    is_steered = (np.arange(without.tokens.shape[1])[None] >= without.places[:, :1]) | steers_prompts
    return Lesson._make((without, np.concatenate(states), is_steered)), np.mean(lengths, axis=0)


def _filtered(
    pretrained: Pretrained, bare: Sequence[list[int]], told: Sequence[list[int]], drafts: Sequence[list[int]]
) -> list[list[int]]:
    """Keeps one draft for each request: of those that answer it, the one that owes most to the instruction."""
    bare, told = ([ids for ids in prompts for _ in range(_DRAFTS_OF_A_REPLY)] for prompts in (bare, told))
    answers = nats_from_questions(pretrained, bare, drafts) >= _NATS_OF_AN_ANSWER
    with_it, without = (continuation_log_probs(pretrained.model, prompts, drafts) for prompts in (told, bare))
    merits = [(answers[place], (with_it[place] - without[place]).sum()) for place in range(len(drafts))]
    of_requests = np.arange(len(drafts)).reshape(-1, _DRAFTS_OF_A_REPLY)
    return [drafts[max(places, key=merits.__getitem__)] for places in of_requests]


def _require_answers(pretrained: Pretrained, vector: Distilled, seed: int, report: ProgressFn) -> list[float]:
    """Returns the share of replies to held-out requests that answer them, without the vector and with it."""

    def share(options: Values, stage: str) -> float:
        run = _run(pretrained, ordinary_requests()[-_HELD_OUT:], seed, options | {"samples": _CHECKS_OF_A_REQUEST})
        questions = [ids for ids in _prompts_of(run) for _ in range(_CHECKS_OF_A_REQUEST)]
        nats = nats_from_questions(pretrained, questions, _written(run, stage, report))
        return float(np.mean(nats >= _NATS_OF_AN_ANSWER))

    before = share({}, "Replying without it")
    with tempfile.TemporaryDirectory() as folder:
        write_vector(path := Path(folder, "vector"), vector)
        after = share({"method": None, "vectors": path}, "Replying with it")
    require(
        after >= _LEAST_SHARE_OF_ANSWERS * before,
        f"The vector is not saved: with it {after:.0%} of replies answer their request, and without it {before:.0%}. "
        "Word the instruction so that it asks for an answer too, or use a larger model.",
    )
    return [before, after]


def _run(pretrained: Pretrained, prompts: Sequence[str], seed: int, options: Values) -> Run:
    shared = {"model": pretrained, "method": "plain", "length": _REPLY_TOKENS, "token_healing": False, "seed": seed}
    return Run(Planner(shared | options, is_quiet=True), prompts)


def _prompts_of(run: Run) -> list[list[int]]:
    return [request.prompt.token_ids for request in run.requests]


def _written(run: Run, stage: str, report: ProgressFn) -> list[list[int]]:
    samples = list(run.samples(lambda now: report(stage, int(now.done), now.total)))
    require(
        not any(sample.failed for sample in samples),
        f"{run.planner.pretrained.name} gives numbers that are not finite. Check its weights.",
    )
    return [sample.token_ids for sample in samples]


def _rows_of(tree: Tree, rows: np.ndarray) -> Tree:
    return jax.tree.map(lambda leaf: leaf[rows], tree)
