"""One batch: its compiled code, its tokens as they come, and its samples."""

import operator
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxctrl.core import platform
from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.decoding.loop import Prompts, Status, Steps
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contrast import OtherPrompts
from jaxctrl.core.numerics import round_up
from jaxctrl.generation import plan, programs
from jaxctrl.generation.job import Job
from jaxctrl.generation.prompts import Prompt
from jaxctrl.generation.samples import Piece, Sample
from jaxctrl.metrics.diversity import mean_dist
from jaxctrl.models import reading, spelling
from jaxctrl.support import compiling, devices

_LENGTH_BUCKET = 16
_SCORED_AT_ONCE = 1024
_FINISH_REASONS: dict[int, Any] = {Status.STOPPED: "end_of_text", Status.FAILED: "failed"}


class Batch:
    """`size` samples from `start` on, or as many as are left. Copies of the last fill the other `rows`."""

    jitted: ClassVar[tuple[Any, Any]] = (programs.start, programs.step)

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

        draws = job.draws(self.sample_index)
        which = programs.Rows(self.prompt_index - self.prompt_index[0], self.prompt_index, draws)
        arguments = (
            self._method(),
            self._sampler(),
            self._distinct([prompt.token_ids for prompt in self._own_prompts]),
            which,
            job.settings["seed"],
        )
        placed: Any = jax.device_put(arguments) if mesh.size == 1 else devices.replicate(arguments, mesh)
        self.method, self.sampler, *self.first = placed
        start_program, step_program = self.jitted
        start_code = start_program.lower(
            model, self.method, *self.first, capacity=plan.capacity(self.prompts), mesh=mesh
        )
        # XLA compiles the start on another thread, while Python traces the step.
        with ThreadPoolExecutor(1) as pool:
            started = pool.submit(compiling.compiled, start_code)
            state = start_code.out_info if mesh.size == 1 else started.result().out_info
            self.step = compiling.compiled(step_program.lower(model, self.method, self.sampler, state, mesh=mesh))
        self.start = started.result()

    def _method(self) -> Any:
        """A sample's particles are neighbouring rows."""
        sample_index, prompt_index = (
            each.repeat(self.job.particles) for each in (self.sample_index, self.prompt_index)
        )
        contrasted = (
            OtherPrompts(*self._distinct(side), prompt_index - prompt_index[0], expert.model if expert else None)
            if side[0]
            else None
            for expert, *side in zip(
                self.job.experts, *(prompt.contrasted for prompt in self._own_prompts), strict=True
            )
        )
        return self.job.method_for(sample_index, *contrasted)

    def _sampler(self) -> Sampler:
        return self.job.sampler.replace(
            length=np.array([prompt.length for prompt in self.prompts], np.int32),
            allowed=np.stack([self.job.allowed(prompt.taken_back) for prompt in self.prompts]),
        )

    def _samplers(self) -> list[Sampler]:
        """One for each step."""
        allowed = devices.replicate(jnp.asarray(np.tile(self.job.allowed(), (len(self.prompts), 1))), self.mesh)
        return [self.sampler, *[self.sampler.replace(allowed=allowed)] * (self.longest - 1)]

    @property
    def _own_prompts(self) -> list[Prompt]:
        return self.job.prompts[self.prompt_index[0] : self.prompt_index[-1] + 1]

    def _distinct(self, token_ids: Sequence[Any]) -> Prompts:
        distinct = list(token_ids)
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

    def _steps(self) -> Iterator[Any]:
        """On an accelerator, starts each step before it reads the one before, so the device never waits."""
        state = self.start(self.model, self.method, *self.first)
        ahead, pending = 0 if platform.on_cpu() else 1, []
        for sampler in self._samplers():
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
            if len(tokens) == len(self.steps):
                yield from self._new_piece(row)

    def _new_piece(self, row: int) -> Iterator[Piece]:
        if text := self.settled(row)[self.shown[row] :]:
            self.shown[row] += len(text)
            yield Piece(int(self.prompt_index[row]), int(self.sample_index[row]), text)

    def last_pieces(self) -> list[Piece]:
        steps = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *self.steps)
        status = steps.status[: len(self.tokens), -1]
        scores: list[Any] = [None] * len(self.tokens) if self.scorer is None else self._scores()
        if self.scorer is not None:
            status = np.where(np.isfinite(scores), status, Status.FAILED)
        kept = [[] if status[row] == Status.FAILED else tokens for row, tokens in enumerate(self.tokens)]
        details = self._token_details(kept) if self.job.settings["log_probs"] else [{}] * len(kept)
        samples = (
            self._sample(row, kept[row], status[row], scores[row], steps, details[row]) for row in range(len(kept))
        )
        return list(map(Piece.last, samples, self.shown))

    def _scores(self) -> list[Any]:
        """Reads the finished texts a few at a time, since each has all its positions in memory at once."""
        tokens, lengths = (
            np.zeros((len(self.prompts), round_up(self.longest, _LENGTH_BUCKET)), np.int32),
            np.zeros(len(self.prompts), np.int32),
        )
        for row, own in enumerate(self.tokens):
            tokens[row, : len(own)], lengths[row] = own, len(own)
        prompts = Prompts.pad([prompt.token_ids for prompt in self.prompts])
        texts = jax.device_get((prompts, tokens, lengths))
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

    def _continuation(self, row: int, tokens: list[int]) -> str:
        return self.job.pretrained.decode(tokens)[self._repeated(row) :]

    def _sample(
        self, row: int, tokens: list[int], status: int, score: float | None, steps: Any, details: dict[str, Any]
    ) -> Sample:
        prompt, failed = self.prompts[row], status == Status.FAILED
        continuation = self._continuation(row, tokens)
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
