"""How surprising a text is."""

import numpy as np
from jaxtyping import Float


def perplexity(log_probs: Float[np.ndarray, "tokens"]) -> float | None:
    """Returns the perplexity of some tokens, or None without any."""
    with np.errstate(over="ignore"):
        return float(np.exp(-log_probs.mean(dtype=np.float64))) if len(log_probs) else None
