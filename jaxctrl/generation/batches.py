"""Runs a job's rows through the decoding loop, in batches that fit in memory."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding import loop
from jaxctrl.core.decoding.loop import DecodeState, Prompts, Status
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method
from jaxctrl.core.numerics import round_up
from jaxctrl.generation.job import Job
from jaxctrl.generation.samples import Sample
from jaxctrl.metrics.diversity import mean_dist
from jaxctrl.support import devices, memory

_CAPACITY_BUCKET = 64
_LENGTH_BUCKET = 16
_CPU_ROWS, _CPU_BYTES = 32, 4 * 2**30
_ACCELERATOR_ROWS, _MEMORY_SHARE = 256, 0.5
_FINISH_REASONS: dict[int, Any] = {Status.RUNNING: "length", Status.STOPPED: "end_of_text", Status.FAILED: "failed"}


class Progress(NamedTuple):
    """Samples done, in fractions, out of all; and one text as it stands, in whole characters."""

    done: float
    total: int
    text: str


ProgressFn = Callable[[Progress], None]


@functools.partial(jax.jit, static_argnames="capacity")
def _start(
    model: LanguageModel, method: Method, prompts: Prompts, seed: int, rows: Int[Array, "2 rows"], capacity: int
) -> DecodeState:
    prompts = devices.split_rows(prompts) if len(prompts.tokens) > 1 else prompts
    keys = loop.sample_keys(seed, rows[0], rows[1])
    return devices.split_rows(loop.decode_start(model, method, prompts, keys, capacity=capacity))


@functools.partial(jax.jit, donate_argnames="state")
def _step(
    model: LanguageModel, method: Method, sampler: Sampler, state: DecodeState
) -> tuple[DecodeState, tuple[Array, ...]]:
    state, proposal = loop.decode_step(model, method, sampler, state)
    drawn = jnp.take_along_axis(proposal.log_probs, state.token[:, None], axis=-1)[:, 0]
    return devices.split_rows(state), devices.gather((state.token, state.status, proposal.losses, drawn))


@jax.jit
def _score(
    model: LanguageModel, attribute: Attribute, prompts: Prompts, tokens: Array, lengths: Array
) -> Float[Array, "rows"]:
    return devices.gather(loop.score(model, attribute, prompts, *devices.split_rows((tokens, lengths))))


def run(job: Job, first_row: int = 0, on_progress: ProgressFn | None = None) -> Iterator[Sample]:
    """Yields the samples from `first_row` on, in order of prompt and sample.

    The batches do not depend on `first_row`, so a resumed run repeats an unbroken one to the last bit.
    """
    total = len(job.prompts) * job.settings.samples
    size = _batch_size(job, total)
    runner = _Runner(job, total, on_progress)
    for start in range(first_row - first_row % size, total, size):
        samples = runner.batch(start, size)
        yield from samples[max(first_row - start, 0) : total - start]


def _capacity(job: Job, prompt_indices: Any) -> int:
    needed = max(len(job.prompt_ids[index]) + job.lengths[index] for index in prompt_indices)
    return round_up(needed, _CAPACITY_BUCKET)


def _batch_size(job: Job, total: int) -> int:
    """Equal batches, so that the last one needs no compiling of its own."""
    device_count, limit = jax.device_count(), memory.accelerator_bytes()
    weight_bytes = _bytes(job.pretrained.model)
    if limit is None:
        rows, budget = _CPU_ROWS, min(_CPU_BYTES, (memory.host_bytes() - weight_bytes) * _MEMORY_SHARE)
    else:
        rows, budget = _ACCELERATOR_ROWS, (limit - weight_bytes) * _MEMORY_SHARE
    least, most = _row_bytes(job)
    size = job.batch_size or device_count * max(1, min(rows, int(budget // most)))
    size = round_up(math.ceil(total / math.ceil(total / size)), device_count)
    needed = weight_bytes + size // device_count * least
    memory.require_memory(needed, f"A batch of {size} samples", "Lower the batch size or the length.")
    return size


def _row_bytes(job: Job) -> tuple[int, int]:
    """What one row certainly takes, and what it may take."""
    settings, model = job.settings, job.pretrained.model
    position_bytes = _bytes(jax.eval_shape(type(model).prefill, model, np.zeros((1, 1), np.int32)).layers)
    capacity = _capacity(job, range(len(job.prompts)))
    caches, window = (2, min(settings.window or capacity, capacity)) if settings.method == "pplm" else (1, 0)
    # The caches and room for the prefill; then ΔH, its gradient and its update.
    return caches * capacity * position_bytes, ((caches + 1) * capacity + 3 * window) * position_bytes


def _bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


class _Runner:
    def __init__(self, job: Job, total: int, on_progress: ProgressFn | None) -> None:
        self.job, self.total, self.on_progress = job, total, on_progress
        self.model, self.sampler, self.attribute = devices.replicate((job.pretrained.model, job.sampler, job.attribute))

    def batch(self, start: int, size: int) -> list[Sample]:
        """The last batch is filled up with copies of the last row."""
        job = self.job
        prompt_index, sample_index = np.divmod(
            np.arange(start, start + size).clip(max=self.total - 1), job.settings.samples
        )
        distinct = prompt_index[:1] if prompt_index[0] == prompt_index[-1] else prompt_index
        prompts = devices.replicate(Prompts.pad([job.prompt_ids[index] for index in distinct]))
        method, draws = job.rows(sample_index)
        method, rows = devices.replicate((method, np.stack([prompt_index, draws]).astype(np.int32)))
        state = _start(self.model, method, prompts, job.settings.seed, rows, _capacity(job, distinct))
        budgets = np.array([job.lengths[index] for index in prompt_index])
        steps = self._steps(method, state, int(budgets.max()))
        tokens, lengths, status, losses, log_probs = self._collect(steps, budgets, start, job.prompts[prompt_index[0]])
        scores: list[Any] = [None] * size
        if self.attribute is not None:
            scores = _score(self.model, self.attribute, prompts, *devices.replicate((tokens, lengths))).tolist()
            status = np.where(np.isfinite(scores), status, Status.FAILED)
        return [
            self._sample(
                int(prompt_index[row]),
                int(sample_index[row]),
                tokens[row, :length],
                status[row],
                scores[row],
                losses[row, :length],
                log_probs[row, :length],
            )
            for row, length in enumerate(np.where(status == Status.FAILED, 0, lengths))
        ]

    def _collect(
        self, steps: Iterator[Any], budgets: np.ndarray, start: int, first_prompt: str
    ) -> tuple[np.ndarray, ...]:
        """The tokens, lengths, status, losses and log-probabilities of rows that each have a budget of tokens."""
        rows, longest = len(budgets), int(budgets.max())
        tokens = np.zeros((rows, round_up(longest, _LENGTH_BUCKET)), np.int32)
        lengths, status, diagnostics = np.zeros(rows, np.int32), np.zeros(rows, np.int32), []
        for index, (token, new_status, *others) in enumerate(steps):
            status = np.where(index < budgets, new_status, status)
            running = (index < budgets) & (status == Status.RUNNING)
            tokens[running, index] = token[running]
            lengths += running
            diagnostics.append(others)
            if self.on_progress is not None:
                share = (index + 1) / longest if running.any() else 1.0
                text = self.job.pretrained.decode(tokens[0, : lengths[0]].tolist()).rstrip("\N{REPLACEMENT CHARACTER}")
                self.on_progress(
                    Progress(start + share * min(rows, self.total - start), self.total, first_prompt + text)
                )
            if not running.any():
                break
        return tokens, lengths, status, *(np.stack(part, axis=1) for part in zip(*diagnostics, strict=True))

    def _steps(self, method: Method, state: DecodeState, count: int) -> Iterator[Any]:
        """On an accelerator, starts each step before it reads the one before, so the device never waits."""
        ahead = 0 if jax.default_backend() == "cpu" else 1
        pending = []
        for _ in range(count):
            state, outputs = _step(self.model, method, self.sampler, state)
            pending.append(outputs)
            if len(pending) > ahead:
                yield jax.device_get(pending.pop(0))
        yield from jax.device_get(pending)

    def _sample(
        self,
        prompt_index: int,
        sample_index: int,
        tokens: Any,
        status: Any,
        score: float | None,
        losses: Any,
        log_probs: Any,
    ) -> Sample:
        job, failed = self.job, status == Status.FAILED
        prompt, continuation = job.prompts[prompt_index], job.pretrained.decode(tokens)
        return Sample(
            prompt=prompt,
            continuation=None if failed else continuation,
            token_ids=tokens.tolist(),
            score=None if failed else score,
            dist=None if failed else mean_dist(prompt + continuation),
            prompt_index=prompt_index,
            sample_index=sample_index,
            finish_reason=_FINISH_REASONS[int(status)],
            losses=losses,
            log_probs=log_probs,
            fields=job.passed_fields[prompt_index],
            origin=job.origin,
        )
