"""Filling templates with a MaskGAN on a pretrained model, by the engine of `jaxctrl.fill`."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from jaxctrl.constraints.vocabulary import vocabulary_of
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.numerics import round_up
from jaxctrl.engine.filling import fills_of
from jaxctrl.errors import require
from jaxctrl.io.digests import digest
from jaxctrl.io.templates import Blank
from jaxctrl.maskgan.core.adapted import MARKERS, adapted_model, with_model
from jaxctrl.maskgan.core.generator import Generator
from jaxctrl.maskgan.core.infilling import BLANK_SLOT, Infilling
from jaxctrl.maskgan.core.masks import Window
from jaxctrl.maskgan.core.seq2seq import Params
from jaxctrl.maskgan.data.templates import Order
from jaxctrl.maskgan.training.model import Model, window_of
from jaxctrl.models.pretrained import AdapterInfo, Pretrained
from jaxctrl.requests.methods.own import OwnKind
from jaxctrl.settings import Values

_DEFAULT_PARTICLES = 16
_SLOT_BUCKET = 64
_SET_BY_THE_RUN = ("model", "adapter", "method", "backend", "dtype", "shards", "code", "keep", "control")


class _InfillingKind(OwnKind):
    """Lists of words act as guides, which reweigh the generator's own candidates."""

    prefers_weights = True
    takes_gradients = False


@functools.partial(jax.jit, static_argnames="generator")
def _read(generator: Generator, params: Params, model: LanguageModel, window: Window) -> tuple[PyTree, PyTree]:
    network = with_model(generator, model)
    return network.apply(params, method="joiner"), network.apply(params, window, method="ahead")[0]


class Filler:
    """Fills templates by the pretrained model with a generator's adapter."""

    def __init__(self, base: Pretrained, model: Model, stage: str) -> None:
        adapter = model.params["params"]["trunk"]["decoder"]
        self._model = model
        self._base = base
        about = AdapterInfo(f"the stage {stage}", digest(adapter), {}, base)
        self._adapted = dataclasses.replace(base, model=adapted_model(base.model, adapter), adapter=about)
        self._begins_word = jax.device_put(np.array([text[:1] == " " for text in vocabulary_of(self._adapted).texts]))

    def fills(self, orders: Sequence[Order], options: Mapping[str, object]) -> Iterator[list[str]]:
        """Yields each sample's fills. An order's kind is its label, and `options` are those of `jaxctrl.fill`."""
        fixed = [name for name in _SET_BY_THE_RUN if name in options]
        require(not fixed, f"A MaskGAN fills with its own model, so it takes no {', '.join(fixed)}. Use jaxctrl.fill.")
        given = {name: value for name, value in options.items() if value not in (None, ())}
        chosen = {"particles": _DEFAULT_PARTICLES} | given | {"model": self._adapted}
        for filled in fills_of(list(map(self._record, orders)), chosen):
            require(filled.text is not None, f"A number was not finite in {filled.template!r}. Lower the strength.")
            yield filled.fills

    def _record(self, order: Order) -> Values:
        template = order.template._replace(blanks=tuple(Blank(count, count) for count in order.counts))
        slots = [
            slot
            for gap in template.gaps
            for slot in (*[BLANK_SLOT] * gap.most, *self._base.continuation_tokens(gap.text_after))
        ]
        padded = np.full(round_up(len(slots), _SLOT_BUCKET), BLANK_SLOT, np.int32)
        padded[: len(slots)] = slots
        window = window_of(padded[None] + MARKERS, padded == BLANK_SLOT, [order.kind])
        joiner, ahead = _read(with_model(self._model.generator, None), self._model.params, self._base.model, window)
        return {
            "template": template.written([f"___{{{count}}}" for count in order.counts]),
            "method": _InfillingKind(Infilling(joiner, jax.device_put(padded), ahead, self._begins_word)),
            "samples": len(order.samples),
        }
