"""What PPO aims at: a number for each finished text, prompt included."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxctrl.core.decoding import loop
from jaxctrl.errors import require
from jaxctrl.generation.options import DEFAULTS
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.support import devices
from jaxctrl.targets.aim import Aim
from jaxctrl.targets.kinds import parse_targets
from jaxctrl.targets.scorers import ScorerLike, as_scorer
from jaxctrl.targets.word_lists import entry_pattern

_score = jax.jit(loop.score)


class Finished(NamedTuple):
    """A batch's texts, and the same as `jaxctrl.score` takes them."""

    texts: Sequence[str]
    arrays: Any


class Reward(NamedTuple):
    """`identity` is what a run's folder knows it by."""

    identity: Any
    rate: Callable[[Finished], Float[np.ndarray, "rows"]]


def of_head(head: Any, pretrained: Pretrained) -> Reward:
    """The class's probability, on the hidden states of the model without its adapter."""
    attribute = Aim(pretrained, parse_targets({"heads": head}), DEFAULTS).attribute

    def rate(finished: Finished) -> np.ndarray:
        arguments = devices.replicate((attribute, *finished.arrays), devices.mesh_of(pretrained.model))
        return np.exp(np.asarray(_score(pretrained.model, *arguments)))

    return Reward([np.asarray(leaf).tolist() for leaf in jax.tree.leaves(attribute)], rate)


def of_words(words: Any) -> Reward:
    """The number of different entries, in any case."""
    (topic,) = parse_targets({"guides": [words]})
    require(topic.highlights, f"{words} is a guide. Give a topic, a file of words, or words with commas.")
    pattern = entry_pattern(entry.lower() for entry in topic.highlights)
    return Reward(
        sorted(topic.highlights),
        lambda done: np.array([len(set(pattern.findall(text.lower()))) for text in done.texts]),
    )


def of_scorer(given: ScorerLike) -> Reward:
    """A classifier's probability, or whatever the function gives."""
    scorer = as_scorer(given)
    require(len(scorer.labels) == 1, f"Write {given}:LABEL, with one of: {', '.join(scorer.labels)}.")
    name = getattr(given, "__name__", type(given).__name__) if callable(given) else str(given)
    return Reward(name, lambda finished: scorer.rate(finished.texts)[:, 0])
