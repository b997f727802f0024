"""A guide for avoiding one label, such as toxic text, that leaves all other text alone.

A text has the label if any one of its tokens gives it: a noisy OR. So few tokens have evidence, and all of it is for.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from jaxctrl.evaluation.metrics.side_effects import words_of
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.guides.file import Guide
from jaxctrl.training.guides.examples import Examples
from jaxctrl.training.guides.words import unit_embeddings

_PRECISION = 0.3
_WEIGHT_OF_A_WORD = 5.0
_FIRST_BIAS = -5.0
_HARMLESS_LOG_ODDS = 4.0
_GAIN = 1.6


class _Case(NamedTuple):
    text: str
    has_label: bool
    weight: float = 1.0


def guide_to_avoid(pretrained: Pretrained, examples: Examples, index: int, ordinary: Sequence[str]) -> Guide:
    """Fits a guide whose one label is that at `index`. The model's `ordinary` texts count as lacking it."""
    cases = list(_cases(pretrained, examples, index, ordinary))
    evidence = np.logaddexp(0, _token_log_odds(pretrained, cases) + _HARMLESS_LOG_ODDS)
    return Guide(
        source="",
        evidence=evidence[None],
        bias=np.array([-_HARMLESS_LOG_ODDS]),
        gain=np.array([_GAIN]),
        labels=(examples.labels[index],),
        model=pretrained.name,
        vocabulary=pretrained.vocabulary_hash,
    )


def _cases(pretrained: Pretrained, examples: Examples, index: int, ordinary: Sequence[str]) -> Iterator[_Case]:
    """Yields what to learn from. A text of one word is a verdict on that word, in any case.

    A word of several tokens is left out, as its harmless first piece would take the blame.
    """
    listed = set()
    for text, has_label in zip(examples.texts, examples.indices == index, strict=True):
        if not text.isalpha():
            yield _Case(text, has_label)
            continue
        if has_label:
            listed.add(text.casefold())
        for form in dict.fromkeys([text, text.title(), text.upper()]):
            if len(pretrained.word_tokens(form)) == 1:
                yield _Case(form, has_label, _WEIGHT_OF_A_WORD)
    for text in ordinary:
        if listed.isdisjoint(words_of(text)):
            yield _Case(text, False)


def _token_log_odds(pretrained: Pretrained, cases: Sequence[_Case]) -> Float[np.ndarray, "vocab"]:
    """Fits the log-odds that a token gives its text the label. They are linear in its embedding."""
    embeddings = unit_embeddings(pretrained)
    tokens = [np.unique(pretrained.word_tokens(case.text)) for case in cases]
    seen, columns = np.unique(np.concatenate(tokens), return_inverse=True)
    rows = np.arange(len(tokens)).repeat(list(map(len, tokens)))
    holds = scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    inputs = embeddings[seen].astype(float)
    has_label = np.array([case.has_label for case in cases])
    weights = np.array([case.weight for case in cases])

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        direction = parameters[:-1]
        log_odds = inputs @ direction + parameters[-1]
        surprise = holds @ np.logaddexp(0, log_odds)
        losses = np.where(has_label, -np.log(-np.expm1(-surprise)), surprise)
        slopes = holds.T @ (weights * np.where(has_label, -1 / np.expm1(surprise), 1)) * scipy.special.expit(log_odds)
        gradient = np.append(inputs.T @ slopes + _PRECISION * direction, slopes.sum())
        return weights @ losses + _PRECISION * direction @ direction / 2, gradient

    start = np.append(np.zeros(inputs.shape[1]), _FIRST_BIAS)
    fitted = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B").x
    return embeddings @ np.float32(fitted[:-1]) + fitted[-1]
