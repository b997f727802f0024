"""Runs a job's rows through the decoding loop, a batch at a time."""

import functools
import operator
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxctrl.core import platform
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding.loop import Prompts, Status, Steps
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.numerics import round_up
from jaxctrl.generation import plan, programs
from jaxctrl.generation.job import Job
from jaxctrl.generation.samples import Piece, Sample
from jaxctrl.metrics.diversity import mean_dist
from jaxctrl.models import reading, spelling
from jaxctrl.support import compiling, devices
from jaxctrl.support.memory import require_memory

_LENGTH_BUCKET = 16
_SCORED_AT_ONCE = 1024
_FINISH_REASONS: dict[int, Any] = {Status.STOPPED: "end_of_text", Status.FAILED: "failed"}


class Progress(NamedTuple):
    """Samples done, in fractions, out of all; and one text as it stands, in whole characters."""

    done: float
    total: int
    text: str


ProgressFn = Callable[[Progress], None]


def run(
    job: Job, first_row: int = 0, on_progress: ProgressFn | None = None, as_written: bool = False
) -> Iterator[Piece]:
    """Yields each sample from `first_row` on as one piece, in order; or `as_written`, in many.

    The batches do not depend on `first_row`, so a resumed run repeats an unbroken one to the last bit.
    """
    mesh = devices.mesh_of(job.pretrained.model)
    new_batch = functools.partial(Batch, job, mesh, *devices.replicate((job.pretrained.model, job.scorer()), mesh))
    size, rows = _fitting_shape(job, mesh.shape.get("rows", 1), new_batch)

    def pieces() -> Iterator[Piece]:
        for start in range(first_row - first_row % size, job.rows, size):
            batch = new_batch(start, size, rows)
            for share in batch.advance():
                if on_progress is not None:
                    text = batch.prompts[0].text + batch.settled(0)
                    on_progress(Progress(start + share * len(batch.tokens), job.rows, text))
                if as_written:
                    yield from batch.new_pieces()
            yield from batch.last_pieces()[max(first_row - start, 0) :]

    return pieces()


def _fitting_shape(job: Job, groups: int, new_batch: Callable[[int, int, int], "Batch"]) -> tuple[int, int]:
    """Compiles the batch of the longest prompt, and shrinks it until XLA says that it is within the budget."""
    weights, most, budget = devices.bytes_on_one(job.pretrained.model), plan.most_rows(job), plan.budget(job)
    longest = int(np.argmax([len(prompt.token_ids) for prompt in job.prompts])) * job.rows_of_a_prompt
    while True:
        size, rows = plan.batch_shape(job, most, groups)
        work, remedy = f"A batch of {size} samples", "Lower the batch size or the length."
        require_memory(weights + rows // groups * plan.least_row_bytes(job), work, remedy)
        needed = new_batch(longest - longest % size, size, rows).working_bytes()
        if needed <= budget or job.batch_size or rows == groups:
            require_memory(weights + needed, work, remedy)
            return size, rows
        most = max(int(rows // groups * budget / needed), 1)


class Batch:
    """`size` samples from `start` on, or as many as are left. Copies of the last fill the other `rows`."""

    def __init__(
        self, job: Job, mesh: Mesh, model: LanguageModel, scorer: Attribute | None, start: int, size: int, rows: int
    ) -> None:
        self.job, self.mesh, self.model, self.scorer = job, mesh, model, scorer
        self.tokens: list[list[int]] = [[] for _ in range(min(size, job.rows - start))]
        self.shown, self.steps = [0] * len(self.tokens), list[Steps]()
        places = start + np.arange(rows, dtype=np.int32).clip(max=len(self.tokens) - 1)
        self.prompt_index, self.sample_index = np.divmod(places, job.rows_of_a_prompt)
        self.prompts = [job.prompts[index] for index in self.prompt_index]
        self.longest = max(prompt.length for prompt in self.prompts)

        method, draws = job.method_for(self.sample_index)
        sampler = job.sampler.replace(
            length=np.array([prompt.length for prompt in self.prompts], np.int32),
            allowed=np.stack([job.allowed(prompt.taken_back) for prompt in self.prompts]),
        )
        which = programs.Rows(self.prompt_index - self.prompt_index[0], self.prompt_index, draws)
        self.method, self.sampler, *self.first = devices.replicate(
            (method, sampler, self._distinct_prompts(), which, job.settings["seed"]), mesh
        )
        start_code = programs.start.lower(
            model, self.method, *self.first, capacity=plan.capacity(self.prompts), mesh=mesh
        )
        # XLA compiles the start on another thread, while Python traces the step.
        with ThreadPoolExecutor(1) as pool:
            started = pool.submit(compiling.compiled, start_code)
            state = start_code.out_info if mesh.size == 1 else started.result().out_info
            self.step = compiling.compiled(programs.step.lower(model, self.method, self.sampler, state, mesh=mesh))
        self.start = started.result()

    def _distinct_prompts(self) -> Prompts:
        distinct = [prompt.token_ids for prompt in self.job.prompts[self.prompt_index[0] : self.prompt_index[-1] + 1]]
        if len(distinct) > 1:
            count = min(round_up(plan.row_bucket(len(distinct)), self.mesh.shape.get("rows", 1)), len(self.prompts))
            distinct += distinct[-1:] * (count - len(distinct))
        return Prompts.pad(distinct)

    def working_bytes(self) -> int:
        """The most that the batch takes on one device, beside the weights."""
        return max(map(compiling.working_bytes, (self.start, self.step)))

    def advance(self) -> Iterator[float]:
        """Yields the share that is done after each token."""
        for index, step in enumerate(self._steps(), start=1):
            self.steps.append(step)
            running = np.flatnonzero(step.status[: len(self.tokens), 0] == Status.RUNNING)
            for row in running:
                self.tokens[row].append(int(step.tokens[row, 0]))
            yield index / self.longest if len(running) else 1.0
            if not len(running):
                return

    def _steps(self) -> Iterator[Steps]:
        """On an accelerator, starts each step before it reads the one before, so the device never waits."""
        state = self.start(self.model, self.method, *self.first)
        ahead, pending = 0 if platform.on_cpu() else 1, []
        allowed = devices.replicate(jnp.asarray(np.tile(self.job.allowed(), (len(self.prompts), 1))), self.mesh)
        for sampler in [self.sampler, *[self.sampler.replace(allowed=allowed)] * (self.longest - 1)]:
            state, step = self.step(self.model, self.method, sampler, state)
            pending.append(step)
            if len(pending) > ahead:
                yield jax.device_get(pending.pop(0))
        yield from jax.device_get(pending)

    def settled(self, row: int) -> str:
        return spelling.settled(self.job.pretrained, self.tokens[row])[self._repeated(row) :]

    def _repeated(self, row: int) -> int:
        """How many characters the first token repeats of its prompt."""
        taken_back = self.prompts[row].taken_back
        return 0 if taken_back is None else len(self.job.pretrained.decode([taken_back]))

    def new_pieces(self) -> Iterator[Piece]:
        for row, tokens in enumerate(self.tokens):
            if len(tokens) == len(self.steps) and (text := self.settled(row)[self.shown[row] :]):
                self.shown[row] += len(text)
                yield Piece(int(self.prompt_index[row]), int(self.sample_index[row]), text)

    def last_pieces(self) -> list[Piece]:
        steps = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *self.steps)
        status = steps.status[: len(self.tokens), -1]
        scores: list[Any] = [None] * len(self.tokens) if self.scorer is None else self._scores(steps)
        if self.scorer is not None:
            status = np.where(np.isfinite(scores), status, Status.FAILED)
        kept = [[] if status[row] == Status.FAILED else tokens for row, tokens in enumerate(self.tokens)]
        details = self._token_details(kept) if self.job.settings["log_probs"] else [{}] * len(kept)
        samples = (
            self._sample(row, kept[row], status[row], scores[row], steps, details[row]) for row in range(len(kept))
        )
        return list(map(Piece.last, samples, self.shown))

    def _scores(self, steps: Steps) -> list[Any]:
        """Reads the finished texts a few at a time, since each has all its positions in memory at once."""
        padding = round_up(self.longest, _LENGTH_BUCKET) - steps.tokens.shape[1]
        prompts = Prompts.pad([prompt.token_ids for prompt in self.prompts])
        texts = jax.device_get((prompts, np.pad(steps.tokens, ((0, 0), (0, padding))), steps.lengths()))
        groups, positions = self.mesh.shape.get("rows", 1), prompts.tokens.shape[1] + texts[1].shape[1]
        size, scores = min(groups * max(_SCORED_AT_ONCE // positions, 1), len(self.prompts)), []
        for first in range(0, len(self.tokens), size):
            chosen = np.arange(first, first + size).clip(max=len(self.prompts) - 1)
            part = devices.replicate(jax.tree.map(operator.itemgetter(chosen), texts), self.mesh)
            program = compiling.compiled(programs.score.lower(self.model, self.scorer, *part, mesh=self.mesh))
            scores += program(self.model, self.scorer, *part).tolist()
        return scores[: len(self.tokens)]

    def _token_details(self, tokens: list[list[int]]) -> list[dict[str, Any]]:
        pretrained, prompts = self.job.pretrained, [prompt.token_ids for prompt in self.prompts[: len(tokens)]]
        plain = reading.continuation_log_probs(pretrained.model, prompts, tokens)
        return [
            {"tokens": spelling.token_texts(pretrained, own, self._repeated(row)), "plain_log_probs": log_probs}
            for row, (own, log_probs) in enumerate(zip(tokens, plain, strict=True))
        ]

    def _sample(
        self, row: int, tokens: list[int], status: int, score: float | None, steps: Any, details: dict[str, Any]
    ) -> Sample:
        prompt, failed = self.prompts[row], status == Status.FAILED
        continuation = self.job.pretrained.decode(tokens)[self._repeated(row) :]
        return Sample(
            prompt=prompt.text,
            continuation=None if failed else continuation,
            token_ids=tokens,
            score=None if failed else score,
            dist=None if failed else mean_dist(prompt.text * (not self.job.aim.of_reply) + continuation),
            prompt_index=int(self.prompt_index[row]),
            sample_index=int(self.sample_index[row]),
            finish_reason=_FINISH_REASONS.get(int(status), "length"),
            losses=steps.losses[row, : len(tokens)],
            log_probs=steps.log_probs[row, : len(tokens)],
            fields=prompt.fields,
            origin=self.job.origin,
            **details,
        )
