import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxctrl.engine.dist import ngrams
from jaxctrl.evaluation.metrics.diversity import overlap, self_bleu, unique_share
from jaxctrl.evaluation.metrics.intervals import over_runs
from jaxctrl.evaluation.metrics.reverse import reverse_perplexity


def test_unique_share_and_overlap():
    assert unique_share(["abab", "abc"], 2) == 3 / 5
    assert overlap(["abab", "abc"], ["xab", "cx"], 2) == 3 / 5
    assert overlap(["a"], ["ab"], 2) is None


def bleu(text, references):
    precisions = []
    for n in range(1, 5):
        most = Counter()
        for reference in references:
            most |= Counter(ngrams(reference, n))
        precisions.append(((Counter(ngrams(text, n)) & most).total() or 0.1) / (len(text) - n + 1))
    return math.prod(precisions) ** 0.25


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("abc", min_size=6, max_size=6), min_size=2, max_size=6))
def test_self_bleu_is_the_mean_bleu_against_the_others(texts):
    scores = [bleu(text, texts[:index] + texts[index + 1 :]) for index, text in enumerate(texts)]
    assert self_bleu(texts) == pytest.approx(sum(scores) / len(scores))


def test_reverse_perplexity_is_that_of_a_distribution_and_punishes_a_collapse():
    samples = [[0, 1, 2, 1], [0, 1, 3], [2, 2, 1, 0]]

    def probability(text):
        return reverse_perplexity(samples, [text], 5) ** -len(text)

    assert sum(probability([0, 1, word]) for word in range(5)) == pytest.approx(probability([0, 1]))
    assert reverse_perplexity(samples[:1] * 3, samples, 5) > reverse_perplexity(samples, samples, 5)


def test_an_interval_over_three_runs_is_students():
    assert over_runs([1.0, 2.0, 3.0]) == (2.0, pytest.approx([2 - 2.484, 2 + 2.484], abs=1e-3))
    assert over_runs([1.0, None]) == (None, None)
