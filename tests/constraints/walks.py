"""Follows the tables of a shape as decoding does: by random tokens, or by those of a text."""

import functools
import json
from unittest import mock

import hypothesis
import jax
import jsonschema
import numpy as np
from transformers import PreTrainedTokenizerFast

import jaxctrl
from jaxctrl.constraints.compiler import Compiler
from jaxctrl.constraints.options import Shapes
from jaxctrl.constraints.rules import Context, Rules
from jaxctrl.constraints.shapes.shape import shape_of
from jaxctrl.core.decoding.automaton import COUNTERS, NEVER, START, Place
from tests import helpers
from tests.models.trained_tokenizers import trained

VOCAB = 400
FIRST = Place(np.int32(START), np.uint32(0), np.zeros(COUNTERS, np.int32))


def seeded(examples):
    """The quick tests take the first third of the examples, and the profile `thorough` takes all."""
    return hypothesis.settings(
        max_examples=examples * hypothesis.settings().max_examples // 300,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )


@functools.cache
def compiler(is_sentencepiece=False):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained(is_sentencepiece), bos_token="<s>", eos_token="</s>")
    tokenizer.add_tokens(['": "', '",', '"}', "\\n", "0.", "東", '["a", "', '"ab"'])
    model = jaxctrl.GPT2.from_params(helpers.random_state_dict(VOCAB), helpers.CONFIG | {"vocab_size": VOCAB})
    with mock.patch("jaxctrl.constraints.compiler._BYTES_OF_SHAPES", 2**24):
        return Compiler(jaxctrl.Pretrained(model, tokenizer))


@jax.jit
def _after_each(automaton, place):
    return automaton.after(place, automaton.every_class)


_after = jax.jit(lambda automaton, place, token: automaton.after(place, automaton.classes[token]))


class Tables:
    def __init__(self, is_sentencepiece=False, require=(), ban=(), **shape):
        own = compiler(is_sentencepiece)
        rules = Rules.of(require, ban).with_shape(shape_of(Shapes.of(shape), reads_files=False))
        constraint, self.fewest = own.compile(rules, Context(""))
        self.pretrained = own.pretrained
        self.shape = rules.shape
        self.automaton = jax.tree.map(lambda array: array[0], constraint.automata)
        self._on_device = jax.device_put(self.automaton)
        self._distances = self.automaton.distances[:, 0, -1]

    def walks(self, spare=40):
        """Texts of random tokens, with no token to spare and with many."""
        rng = np.random.default_rng(0)
        texts = []
        for length in [self.fewest, self.fewest + 2, *[self.fewest + spare] * 6] if self.fewest < NEVER else []:
            place = FIRST
            tokens = []
            while True:
                after = jax.device_get(_after_each(self._on_device, place))
                allowed = np.flatnonzero(self._distances[after.node] < length - len(tokens))
                if not allowed.size:
                    break
                chosen = rng.choice(allowed[after.node[allowed] == rng.choice(np.unique(after.node[allowed]))])
                tokens.append(rng.choice(np.flatnonzero(self.automaton.classes[:-1] == chosen)))
                place = Place(*(array[chosen] for array in after))
            texts.append(self.shape.finished(self.pretrained.decode(tokens)))
        return texts

    def accepts(self, text):
        place = FIRST
        for token in self.pretrained.tokenize(text):
            place = _after(self._on_device, place, token)
        return self._distances[int(place.node)] == 0

    def can_write(self, value):
        return self.accepts(json.dumps(value, ensure_ascii=False))


def assert_valid(schema, written):
    kind = jsonschema.validators.validator_for(schema)
    assert written
    for text in written:
        kind(schema, format_checker=kind.FORMAT_CHECKER).validate(json.loads(text))
