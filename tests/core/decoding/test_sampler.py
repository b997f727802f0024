import jax.numpy as jnp
import numpy as np
import pytest

from jaxctrl import Sampler
from tests.helpers import keys

PROBS = np.array([0.1, 0.4, 0.2, 0.3])
DRAWS = 8000


@pytest.mark.parametrize(
    ("sampler", "weights"),
    [
        (Sampler(top_k=0), PROBS),
        (Sampler(top_k=99), PROBS),
        (Sampler(top_k=2), [0, 4, 0, 3]),
        (Sampler(top_k=0, top_p=0.75), [0, 4, 2, 3]),
        (Sampler(top_k=3, top_p=0.75), [0, 4, 0, 3]),
        (Sampler(top_p=1e-6), [0, 1, 0, 0]),
        (Sampler(temperature=0.5), PROBS**2),
        (Sampler(temperature=0.0), [0, 1, 0, 0]),
        (Sampler(repetition_penalty=2.0), [0.1, 0.16, 0.2, 0.3]),
        (Sampler(repetition_penalty=2.0, temperature=0.0), [0, 0, 0, 1]),
    ],
)
def test_draws_from_the_stated_distribution(sampler, weights):
    log_probs, seen = (jnp.tile(row[None], (DRAWS, 1)) for row in (np.log(PROBS), np.arange(4) == 1))
    shares = np.bincount(sampler.draw(keys(DRAWS), log_probs, seen), minlength=4) / DRAWS
    np.testing.assert_allclose(shares, np.divide(weights, np.sum(weights)), atol=0.02)
    assert ((shares == 0) == (np.array(weights) == 0)).all()
