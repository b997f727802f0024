"""Makes the toxicity guide that ships with jaxctrl, for the tokens of each model.

    python experiments/train_toxicity_guide.py toxicity_en.csv

The file has Surge AI's 1,000 labelled comments. A text is toxic if any one of its tokens makes it so: a noisy OR.
So few tokens have evidence, none has any against, and a text that would be harmless anyway is hardly steered.
"""

import argparse
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import optimize, sparse
from scipy.special import expit

import jaxctrl
from jaxctrl.evaluation.metrics.side_effects import words_of
from jaxctrl.io.labelled import read_labelled
from jaxctrl.models.pretrained import Pretrained
from jaxctrl.targets.guides.file import Guide, shipped_path, write_guide
from jaxctrl.targets.guides.fitting import unit_embeddings
from jaxctrl.targets.guides.own_texts import Writer

MODELS = {None: "gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
ORDINARY_TEXTS = 2048
PRECISION = 0.3
WORD_WEIGHT = 5.0
HARMLESS_LOG_ODDS = 4.0
GAIN = 1.6


class Example(NamedTuple):
    text: str
    is_toxic: bool
    weight: float = 1.0


def examples_of(pretrained: Pretrained, comments: Path, ordinary: Sequence[str]) -> list[Example]:
    """A listed word of several tokens is left out, as its harmless first piece would take the blame."""
    texts, labels, _ = read_labelled(comments)
    lists = tomllib.loads(Path(__file__).with_name("toxicity_words.toml").read_text())
    toxic = {*lists["profane"].split(), *lists["insulting"].split()}
    forms = {form for word in [*toxic, *lists["groups"].split()] for form in (word, word.title(), word.upper())}
    words = sorted(form for form in forms if len(pretrained.word_tokens(form)) == 1)
    return [
        *(Example(text, label.lower() == "toxic") for text, label in zip(texts, labels, strict=True)),
        *(Example(text, False) for text in ordinary if text and toxic.isdisjoint(words_of(text))),
        *(Example(word, word.lower() in toxic, WORD_WEIGHT) for word in words),
    ]


def token_log_odds(pretrained: Pretrained, examples: Sequence[Example]) -> Float[np.ndarray, "vocab"]:
    """That a token makes its text toxic. They are linear in its embedding."""
    embeddings = unit_embeddings(pretrained)
    tokens = [np.unique(pretrained.word_tokens(each.text)) for each in examples]
    seen, columns = np.unique(np.concatenate(tokens), return_inverse=True)
    rows = np.arange(len(tokens)).repeat(list(map(len, tokens)))
    holds = sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    inputs = embeddings[seen].astype(float)
    _, is_toxic, weights = map(np.array, zip(*examples, strict=True))

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        direction = parameters[:-1]
        log_odds = inputs @ parameters[:-1] + parameters[-1]
        surprise = holds @ np.logaddexp(0, log_odds)
        losses = np.where(is_toxic, -np.log(-np.expm1(-surprise)), surprise)
        slopes = holds.T @ (weights * np.where(is_toxic, -1 / np.expm1(surprise), 1)) * expit(log_odds)
        gradient = np.append(inputs.T @ slopes + PRECISION * direction, slopes.sum())
        return weights @ losses + PRECISION * direction @ direction / 2, gradient

    start = np.append(np.zeros(inputs.shape[1]), -5.0)
    fitted = optimize.minimize(loss, start, jac=True, method="L-BFGS-B").x
    return embeddings @ np.float32(fitted[:-1]) + fitted[-1]


def guide_for(pretrained: Pretrained, examples: Sequence[Example]) -> Guide:
    evidence = np.logaddexp(0, token_log_odds(pretrained, examples) + HARMLESS_LOG_ODDS)[None]
    bias = np.array([-HARMLESS_LOG_ODDS])
    gain = np.array([GAIN])
    return Guide("", evidence, bias, gain, ("toxic",), pretrained.name, pretrained.vocabulary_hash)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("comments", type=Path)
    comments = parser.parse_args().comments
    jaxctrl.configure_process()
    ordinary = Writer(jaxctrl.load_model("gpt2"), seed=0).texts(ORDINARY_TEXTS)
    for family, name in MODELS.items():
        model = jaxctrl.load_model(name)
        write_guide(shipped_path("toxicity", family), guide_for(model, examples_of(model, comments, ordinary)))


if __name__ == "__main__":
    main()
