"""A batch under constraints, or with particles."""

import dataclasses
import itertools
import operator
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxctrl.core.decoding.automaton import NEVER
from jaxctrl.core.decoding.loop import Status
from jaxctrl.core.decoding.sampler import Sampler
from jaxctrl.core.decoding.search import Search, Turn
from jaxctrl.errors import require
from jaxctrl.generation import programs
from jaxctrl.generation.batch import Batch
from jaxctrl.generation.job import Job
from jaxctrl.generation.samples import Piece, Sample
from jaxctrl.models import spelling


def require_room(job: Job) -> None:
    """Refuses the job unless every prompt is sure to meet its rules."""
    for number, prompt in enumerate(job.prompts, start=1):
        which = f"Prompt {number}: " if len(job.prompts) > 1 else ""
        needed = job.constraints.built(prompt.rules).fewest_tokens
        require(
            needed < NEVER, f"{which}No text can hold what is required, with these bans and endings. Leave some out."
        )
        require(
            needed <= prompt.length,
            f"{which}What is required takes {needed} new tokens, and the length allows {prompt.length}. "
            "Raise the length, or require less.",
        )


class ConstrainedBatch(Batch):
    """Each sample has several rows, and `tokens` follows the one that leads."""

    jitted = (programs.search_start, programs.search_step)

    def _method(self) -> Search:
        job, sample_index = self.job, self.sample_index.repeat(self.job.particles)
        return Search(
            method=super()._method(),
            constraint=job.constraints.constraint([prompt.rules for prompt in self.prompts]),
            particles=job.particles,
            attribute=self.scorer,
            strength=job.strengths_of(sample_index),
        )

    def _sampler(self) -> Sampler:
        lengths = np.array([prompt.length for prompt in self.prompts], np.int32)
        return self.job.sampler.replace(length=lengths.repeat(self.job.particles))

    def _samplers(self) -> list[Sampler]:
        return [self.sampler] * (self.longest + self.method.is_rated)

    def advance(self) -> Iterator[float]:
        self.turns: list[Turn] = []
        lines: list[list[int]] = [[]] * (len(self.prompts) * self.job.particles)
        for turn in self._steps():
            self.turns.append(turn)
            is_running = turn.steps.status == Status.RUNNING
            drawn = zip(turn.parents, turn.steps.tokens.tolist(), is_running.tolist(), strict=True)
            lines = [lines[parent] + [token] * counts for parent, token, counts in drawn]
            self.tokens = [lines[row] for row in turn.chosen[: len(self.tokens)]]
            yield min(len(self.turns) / self.longest, 1.0) if is_running.any() else 1.0
            if not is_running.any():
                return

    def settled(self, row: int) -> str:
        rules = self.prompts[row].rules
        if not (rules.stops or rules.whole_sentences):
            return super().settled(row)
        text = spelling.settled(self.job.pretrained, self.tokens[row][: self.turns[-1].kept[row]])[
            self._repeated(row) :
        ]
        return text.rstrip() if rules.whole_sentences else text

    def new_pieces(self) -> Iterator[Piece]:
        """Which particle wins is only known at the end."""
        for row in range(len(self.tokens) * (self.job.particles == 1)):
            if self.turns[-1].steps.status[row] == Status.RUNNING:
                yield from self._new_piece(row)

    def last_pieces(self) -> list[Piece]:
        rows, path = self.turns[-1].chosen, []
        for turn in reversed(self.turns):
            path.append(jax.tree.map(operator.itemgetter((rows, None)), (turn.steps, turn.is_fixed)))
            rows = turn.parents[rows]
        self.steps, is_fixed = map(list, zip(*reversed(path), strict=True))
        self.is_fixed = np.concatenate(is_fixed, axis=1)
        self.has_stopped, self.texts = list[bool](), list[str]()
        for row, (written, length) in enumerate(zip(self.tokens, self.turns[-1].lengths, strict=False)):
            rules, tokens = self.prompts[row].rules, written[:length]
            self.has_stopped.append(rules.before_stop(self._spelt(row, written)) is not None)
            cut = rules.before_stop(text := self._spelt(row, tokens))
            text = text if cut is None else cut
            self.texts.append(text.rstrip() if rules.whole_sentences else text)
            while (
                tokens
                and self._spelt(row, tokens) != self.texts[row]
                and self._spelt(row, tokens[:-1]).startswith(self.texts[row])
            ):
                tokens = tokens[:-1]
            self.tokens[row] = tokens
        return super().last_pieces()

    def _spelt(self, row: int, tokens: list[int]) -> str:
        return super()._continuation(row, tokens)

    def _continuation(self, row: int, tokens: list[int]) -> str:
        return self.texts[row]

    def _sample(
        self, row: int, tokens: list[int], status: int, score: float | None, steps: Any, details: dict[str, Any]
    ) -> Sample:
        sample = super()._sample(row, tokens, status, score, steps, details)
        if sample.failed:
            return sample
        changes: dict[str, Any] = {"finish_reason": "stop"} if self.has_stopped[row] else {}
        if sample.tokens:  # The last may go on past the cut.
            changes["tokens"] = [*sample.tokens[:-1], self.texts[row][len("".join(sample.tokens[:-1])) :]]
        if template := self.prompts[row].rules.template:
            runs = itertools.groupby(zip(self.is_fixed[row], tokens, strict=False), operator.itemgetter(0))
            written = [
                self.job.pretrained.decode([token for _, token in run]) for is_fixed, run in runs if not is_fixed
            ]
            fills = [fill for gap, text in zip(template.gaps, written, strict=True) for fill in gap.shared_out(text)]
            changes["fields"] = {**sample.fields, "fills": fills}
        return dataclasses.replace(sample, **changes)
