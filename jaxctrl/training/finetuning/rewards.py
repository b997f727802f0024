"""What PPO aims at: a number for each finished text, prompt included."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxctrl.constraints.matching import Patterns
from jaxctrl.core.attributes.weighted_sum import WeightedSum
from jaxctrl.core.decoding import loop
from jaxctrl.errors import require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program
from jaxctrl.targets.contract import Reader
from jaxctrl.targets.kinds import parse_targets
from jaxctrl.targets.scorers import ScorerLike, with_one_label

_score = Program(loop.score)


class Finished(NamedTuple):
    """A batch's texts, and the same as `jaxctrl.score` takes them."""

    texts: Sequence[str]
    arrays: Any


class Reward(NamedTuple):
    """A run's folder knows it by its `data`, and by the hash of a `scorer`."""

    rate: Callable[[Finished], Float[np.ndarray, "rows"]]
    data: Any
    scorer: str | None = None


def of_head(head: Any, pretrained: Pretrained) -> Reward:
    """The class's probability, on the hidden states of the model without its adapter."""
    reader = Reader(pretrained, {})
    targets = parse_targets({"heads": head})
    weights = tuple(target.weight for target in targets)
    attribute = WeightedSum(tuple(target.fitted(reader).attribute(reader) for target in targets), weights)  # type: ignore[misc]

    def rate(finished: Finished) -> np.ndarray:
        arguments = devices.replicate(
            (pretrained.model, attribute, *finished.arrays), devices.mesh_of(pretrained.model)
        )
        return np.exp(np.asarray(_score(*arguments)))

    return Reward(rate, [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(attribute)])


def of_words(words: Any) -> Reward:
    """The number of different entries, which match as required ones do."""
    (topic,) = parse_targets({"guides": [words]})
    require(topic.highlights, f"{words} is a guide. Give a topic, a file of words, or words with commas.")
    patterns = Patterns(topic.highlights)
    return Reward(
        lambda done: np.array([len(patterns.found_in(text)) for text in done.texts]), sorted(topic.highlights)
    )


def of_scorer(given: ScorerLike) -> Reward:
    """A classifier's probability, or whatever the function gives."""
    scorer = with_one_label(given)
    return Reward(lambda finished: scorer.rate(finished.texts)[:, 0], scorer.name, scorer.digest())
