"""Runs a job's rows through the decoding loop, a batch at a time."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding import loop
from jaxctrl.core.decoding.loop import DecodeState, Prompts, Status, Steps
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method
from jaxctrl.core.numerics import round_up
from jaxctrl.generation.batch_size import batch_size, capacity
from jaxctrl.generation.job import Job
from jaxctrl.generation.samples import Piece, Sample
from jaxctrl.metrics.diversity import mean_dist
from jaxctrl.models import reading, spelling
from jaxctrl.support import devices

_LENGTH_BUCKET = 16
_FINISH_REASONS: dict[int, Any] = {Status.STOPPED: "end_of_text", Status.FAILED: "failed"}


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
def _step(model: LanguageModel, method: Method, sampler: Sampler, state: DecodeState) -> tuple[DecodeState, Steps]:
    state, steps = loop.decode_steps(model, method, sampler, state, count=1)
    return devices.split_rows(state), devices.gather(steps)


@jax.jit
def _score(
    model: LanguageModel, attribute: Attribute, prompts: Prompts, tokens: Array, lengths: Array
) -> Float[Array, "rows"]:
    return devices.gather(loop.score(model, attribute, prompts, *devices.split_rows((tokens, lengths))))


def run(
    job: Job, first_row: int = 0, on_progress: ProgressFn | None = None, as_written: bool = False
) -> Iterator[Piece]:
    """Yields each sample from `first_row` on as one piece, in order; or `as_written`, in many.

    The batches do not depend on `first_row`, so a resumed run repeats an unbroken one to the last bit.
    """
    size = batch_size(job)
    model, scorer = devices.replicate((job.pretrained.model, job.scorer()))

    def pieces() -> Iterator[Piece]:
        for start in range(first_row - first_row % size, job.rows, size):
            batch = _Batch(job, model, start, size)
            for share in batch.advance():
                if on_progress is not None:
                    text = batch.prompts[0].text + spelling.settled(job.pretrained, batch.tokens[0])
                    on_progress(Progress(start + share * len(batch.tokens), job.rows, text))
                if as_written:
                    yield from batch.new_pieces()
            yield from batch.last_pieces(scorer)[max(first_row - start, 0) :]

    return pieces()


class _Batch:
    """The last batch is filled up with copies of the last row, which have no `tokens`."""

    def __init__(self, job: Job, model: LanguageModel, start: int, size: int) -> None:
        self.job, self.model = job, model
        rows = np.arange(start, start + size).clip(max=job.rows - 1)
        self.prompt_index, self.sample_index = np.divmod(rows, job.rows_of_a_prompt)
        self.prompts = [job.prompts[index] for index in self.prompt_index]
        distinct = self.prompts[:1] if self.prompts[0] is self.prompts[-1] else self.prompts
        self.padded = devices.replicate(Prompts.pad([prompt.token_ids for prompt in distinct]))
        self.steps: list[Steps] = []
        self.tokens: list[list[int]] = [[] for _ in range(min(size, job.rows - start))]
        self.shown = [0] * len(self.tokens)

    def advance(self) -> Iterator[float]:
        """Yields the share that is done after each token."""
        longest = max(prompt.length for prompt in self.prompts)
        for index, step in enumerate(self._steps(longest), start=1):
            self.steps.append(step)
            running = np.flatnonzero(step.status[: len(self.tokens), 0] == Status.RUNNING)
            for row in running:
                self.tokens[row].append(int(step.tokens[row, 0]))
            yield index / longest if len(running) else 1.0
            if not len(running):
                return

    def _steps(self, count: int) -> Iterator[Steps]:
        """On an accelerator, starts each step before it reads the one before, so the device never waits."""
        job = self.job
        method, draws = job.method_for(self.sample_index)
        sampler = job.sampler.replace(length=np.array([prompt.length for prompt in self.prompts], np.int32))
        rows = np.stack([self.prompt_index, draws]).astype(np.int32)
        method, sampler, rows = devices.replicate((method, sampler, rows))
        state = _start(self.model, method, self.padded, job.settings["seed"], rows, capacity(self.prompts))
        ahead, pending = 0 if jax.default_backend() == "cpu" else 1, []
        for _ in range(count):
            state, step = _step(self.model, method, sampler, state)
            pending.append(step)
            if len(pending) > ahead:
                yield jax.device_get(pending.pop(0))
        yield from jax.device_get(pending)

    def new_pieces(self) -> Iterator[Piece]:
        for row, tokens in enumerate(self.tokens):
            if len(tokens) == len(self.steps) and (
                text := spelling.settled(self.job.pretrained, tokens)[self.shown[row] :]
            ):
                self.shown[row] += len(text)
                yield Piece(int(self.prompt_index[row]), int(self.sample_index[row]), text)

    def last_pieces(self, scorer: Attribute | None) -> list[Piece]:
        steps = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *self.steps)
        tokens, status = steps.tokens, steps.status[:, -1]
        scores: list[Any] = [None] * len(tokens)
        if scorer is not None:
            width = round_up(max(prompt.length for prompt in self.prompts), _LENGTH_BUCKET)
            texts = devices.replicate((np.pad(tokens, ((0, 0), (0, width - tokens.shape[1]))), steps.lengths()))
            scores = _score(self.model, scorer, self.padded, *texts).tolist()
            status = np.where(np.isfinite(scores), status, Status.FAILED)
        kept = [[] if status[row] == Status.FAILED else tokens for row, tokens in enumerate(self.tokens)]
        details = self._token_details(kept) if self.job.settings["log_probs"] else [{}] * len(kept)
        samples = (
            self._sample(row, kept[row], status[row], scores[row], steps, details[row]) for row in range(len(kept))
        )
        return list(map(Piece.last, samples, self.shown))

    def _token_details(self, tokens: list[list[int]]) -> list[dict[str, Any]]:
        pretrained, prompts = self.job.pretrained, [prompt.token_ids for prompt in self.prompts[: len(tokens)]]
        plain = reading.continuation_log_probs(pretrained.model, prompts, tokens)
        return [
            {"tokens": spelling.token_texts(pretrained, own), "plain_log_probs": log_probs}
            for own, log_probs in zip(tokens, plain, strict=True)
        ]

    def _sample(
        self, row: int, tokens: list[int], status: int, score: float | None, steps: Any, details: dict[str, Any]
    ) -> Sample:
        prompt, continuation, failed = self.prompts[row], self.job.pretrained.decode(tokens), status == Status.FAILED
        return Sample(
            prompt=prompt.text,
            continuation=None if failed else continuation,
            token_ids=tokens,
            score=None if failed else score,
            dist=None if failed else mean_dist(prompt.text + continuation),
            prompt_index=int(self.prompt_index[row]),
            sample_index=int(self.sample_index[row]),
            finish_reason=_FINISH_REASONS.get(int(status), "length"),
            losses=steps.losses[row, : len(tokens)],
            log_probs=steps.log_probs[row, : len(tokens)],
            fields=prompt.fields,
            origin=self.job.origin,
            **details,
        )
