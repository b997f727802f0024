"""Training an adapter as CTRL learns: each text follows the code of its label."""

import functools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxctrl.core.finetuning import likelihood
from jaxctrl.core.finetuning.likelihood import Learning, Metrics, Texts
from jaxctrl.core.lm.adapters import Adapter, with_adapter
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.errors import require
from jaxctrl.io.labelled import Labelled
from jaxctrl.io.tables import simple_name
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.models.reading import length_bucket
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program
from jaxctrl.training.finetuning.recipes import AdapterRecipe
from jaxctrl.training.finetuning.settings import FinetuneSettings

logger = logging.getLogger(__name__)

_HELD_OUT_ONE_IN = 20
_TOKENS_AT_ONCE = 2048
_LONGEST_PIECE = 1024


class _Example(NamedTuple):
    """The `opening` is read, and the `tokens` after it are learnt."""

    opening: list[int]
    tokens: list[int]


class ByLikelihood(AdapterRecipe[Learning]):
    """Learns each text after the code of its label, or one label's texts with no code."""

    name = "likelihood"
    default_rate = 2e-3

    def __init__(self, pretrained: Pretrained, settings: FinetuneSettings, out: Path, table: Labelled) -> None:
        super().__init__(pretrained, settings, out)
        labels = sorted(set(table.labels))
        only = settings.only and simple_name(settings.only)
        require(only is None or only in labels, f"No text has the label {only!r}. Choose from: {', '.join(labels)}.")
        self.codes = {} if only else {label: f"{label.replace('_', ' ')}:\n" for label in labels}
        self.data = [
            (self.codes.get(label, ""), text) for text, label, _ in zip(*table, strict=True) if only in (None, label)
        ]
        examples = list(self._examples(self.data))
        one_in = max(_HELD_OUT_ONE_IN, len(examples) // (2 * settings.batch_size))
        self.held_out = examples[one_in - 1 :: one_in]
        self.training = [example for number, example in enumerate(examples, start=1) if number % one_in]
        self._update = jax.jit(functools.partial(likelihood.updated, self.optimizer), donate_argnums=0)

    def _examples(self, rows: Sequence[tuple[str, str]]) -> Iterator[_Example]:
        """Tokenises each text. One that is too long for the context is learnt in pieces, each after its code."""
        pretrained = self.pretrained
        length = self.settings.length
        openings = {code: pretrained.encode(code) for code, _ in rows}
        ends = pretrained.end_tokens if self.settings.learn_end else ()
        markers = [pretrained.decode([token]) for token in ends]
        cut = 0
        for code, text in rows:
            for marker in markers:
                text = text.removesuffix(marker).rstrip() if text.endswith(marker) else text
            tokens = pretrained.tokenize(text, split_special_tokens=True)
            if length is not None and len(tokens) > length:
                tokens = tokens[:length]
                cut += 1
            else:
                tokens += ends[:1]

            self.require_context(len(openings[code]) + 1)
            room = min(pretrained.model.context, _LONGEST_PIECE) - len(openings[code])
            yield from (_Example(openings[code], tokens[start : start + room]) for start in range(0, len(tokens), room))
        if cut:
            logger.warning("%d of the %d texts are cut to the length of %d tokens.", cut, len(rows), length)

    def fresh(self, adapter: Adapter) -> Learning:
        return Learning(adapter, self.optimizer.init(adapter))

    def adapter(self, state: Learning) -> Adapter:
        return state.adapter

    def advance(self, state: Learning, step: int) -> tuple[Learning, Metrics]:
        parts = list(self._padded([self.training[index] for index in self.batch(len(self.training), step)]))
        sums = (
            _gradient(self.model, state.adapter, devices.replicate(part, self.mesh), mesh=self.mesh) for part in parts
        )
        loss, gradient = functools.reduce(functools.partial(jax.tree.map, jnp.add), sums)
        return self._update(state, loss, gradient, max(sum(int(np.sum(part.counted)) for part in parts), 1))

    def validate(self, state: Learning, step: int) -> dict[str, float]:
        return {"validation_loss": self._loss(state.adapter, self.held_out)} if self.held_out else {}

    def has_learnt(self, state: Learning, step: int) -> bool:
        loss = self._loss(state.adapter, self._first_batch)
        require(
            loss < self._first_loss or step < self.steps,
            f"Training raised the loss on its own texts from {self._first_loss:.3g} to {loss:.3g}, so the result is "
            "not saved as the adapter. Lower the learning rate, and train into another folder.",
        )
        return loss < self._first_loss

    @functools.cached_property
    def _first_batch(self) -> list[_Example]:
        return [self.training[index] for index in self.batch(len(self.training), 0)]

    @functools.cached_property
    def _first_loss(self) -> float:
        return self._loss(self.start().adapter, self._first_batch)

    def _loss(self, adapter: Adapter, examples: Sequence[_Example]) -> float:
        parts = list(self._padded(examples))
        total = sum(
            float(_total(self.model, adapter, devices.replicate(part, self.mesh), mesh=self.mesh)) for part in parts
        )
        return total / max(sum(int(np.sum(part.counted)) for part in parts), 1)

    def _padded(self, examples: Sequence[_Example]) -> Iterator[Texts]:
        """Yields the texts, the longest first, in parts of a few shapes that each fit in memory."""
        left = sorted(examples, key=lambda example: -len(example.opening + example.tokens))
        tokens_at_once = _TOKENS_AT_ONCE * self.mesh.shape.get("rows", 1)
        while left:
            positions = min(length_bucket(len(left[0].opening + left[0].tokens)), self.pretrained.model.context)
            rows = min(max(tokens_at_once // positions, 1), self.settings.batch_size)
            tokens = np.zeros((rows, positions), np.int32)
            counted = np.zeros((rows, positions), bool)
            for row, (opening, learnt) in enumerate(left[:rows]):
                end = len(opening + learnt)
                tokens[row, :end] = opening + learnt
                counted[row, max(len(opening), 1) : end] = True
            yield Texts(tokens, counted)
            left = left[rows:]


def _summed_loss(model: LanguageModel, adapter: Adapter, texts: Texts, *, mesh: Mesh) -> Float[Array, ""]:
    loss = likelihood.negative_log_likelihood(with_adapter(model, adapter), devices.split_rows(texts, mesh))
    return devices.gather(loss, mesh)


_total = Program(_summed_loss)


@Program
def _gradient(model: LanguageModel, adapter: Adapter, texts: Texts, *, mesh: Mesh) -> tuple[Float[Array, ""], Adapter]:
    return devices.gather(jax.value_and_grad(_summed_loss, argnums=1)(model, adapter, texts, mesh=mesh), mesh)
