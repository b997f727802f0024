"""What PPO aims at: a number for each finished text, prompt included."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxctrl.constraints.matching import Patterns
from jaxctrl.core.attributes.weighted_sum import WeightedSum
from jaxctrl.core.decoding import loop
from jaxctrl.core.decoding.state import Prompts
from jaxctrl.errors import require
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program
from jaxctrl.targets.contract import Reader
from jaxctrl.targets.heads.target import HeadLike
from jaxctrl.targets.kinds import listed_targets, parse_guide, parse_target
from jaxctrl.targets.scorers import ScorerLike, with_one_label

_score = Program(loop.score)


class Finished(NamedTuple):
    """A batch's texts, and the same as `jaxctrl.score` takes them."""

    texts: Sequence[str]
    prompts: Prompts
    tokens: Int[np.ndarray, "rows length"]
    lengths: Int[np.ndarray, "rows"]


class Reward(NamedTuple):
    """Rates finished texts. A run's folder knows it by its `data`, and by the hash of a `scorer`."""

    rate: Callable[[Finished], Float[np.ndarray, "rows"]]
    data: object
    scorer: str | None = None


def reward_of(
    head: HeadLike | None, words: str | Path | None, scorer: ScorerLike | None
) -> Callable[[Pretrained], Reward]:
    """Reads the one reward that is given, and returns what fits it to a model."""
    if words is not None:
        reward = of_words(words)
    elif scorer is not None:
        reward = of_scorer(scorer)
    else:
        return functools.partial(of_head, head)
    return lambda _: reward


def of_head(head: HeadLike | None, pretrained: Pretrained) -> Reward:
    """Rewards a class's probability, on the hidden states of the model without its adapter."""
    reader = Reader(pretrained)
    targets = [parse_target("heads", given).fitted(reader) for given in listed_targets(head)]
    attribute = WeightedSum(
        tuple(target.attribute(reader) for target in targets), tuple(target.weight for target in targets)
    )

    def rate(finished: Finished) -> np.ndarray:
        arguments = (pretrained.model, attribute, finished.prompts, finished.tokens, finished.lengths)
        return np.exp(np.asarray(_score(*devices.replicate(arguments, devices.mesh_of(pretrained.model)))))

    return Reward(rate, [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(attribute)])


def of_words(words: str | Path) -> Reward:
    """Rewards the number of different entries, which match as required ones do."""
    entries = parse_guide(os.fspath(words)).listed_words
    require(entries, f"{words} is a guide. Give a topic, a file of words, or words with commas.")
    patterns = Patterns(entries)
    return Reward(lambda finished: np.array([len(patterns.found_in(text)) for text in finished.texts]), sorted(entries))


def of_scorer(given: ScorerLike) -> Reward:
    """Rewards a classifier's probability, or whatever the function gives."""
    scorer = with_one_label(given)
    return Reward(lambda finished: scorer.rate(finished.texts)[:, 0], scorer.name, scorer.digest())
