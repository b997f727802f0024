"""How likely the unsteered model finds each token of a prompt."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.engine.decoders import padded
from jaxctrl.engine.rows import Placed
from jaxctrl.engine.samples import Token
from jaxctrl.models import spelling
from jaxctrl.requests.prompts import Tokenised
from jaxctrl.requests.spec import MOST_ALTERNATIVES, Request
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program

_POSITIONS_AT_ONCE = 128
"""All of a long prompt's logits would take gigabytes."""


@Program
def _log_probs(
    model: LanguageModel, tokens: Int[Array, "1 positions"], *, mesh: Mesh
) -> tuple[Float[Array, "after"], Float[Array, "after count"], Int[Array, "after count"]]:
    """For each token after the first: its own, those of the likeliest in its place, and which those are."""
    tokens = tokens[:, : model.context]
    hidden = model.prefill(tokens).hidden[0, :-1]
    following = tokens[0, 1:, None]
    parts = []
    for start in range(0, len(hidden), _POSITIONS_AT_ONCE):
        span = slice(start, start + _POSITIONS_AT_ONCE)
        log_probs = jax.nn.log_softmax(model.logits(hidden[span]))
        best = jax.lax.top_k(log_probs, min(MOST_ALTERNATIVES, model.vocab_size))
        parts.append((jnp.take_along_axis(log_probs, following[span], axis=-1)[:, 0], *best))
    return devices.gather(jax.tree.map(lambda *own: jnp.concatenate(own), *parts), mesh)


def prompt_tokens(request: Request, placed: Placed) -> list[Token]:
    """A start token that was added is left out. Without one, the first token has no log-probability."""
    pretrained = request.config.pretrained
    prompt = request.prompt
    count = request.alternatives or 0
    results = _log_probs(
        placed.model, devices.replicate(padded(prompt.token_ids).tokens, placed.mesh), mesh=placed.mesh
    )
    own, best, likeliest = (np.asarray(each).tolist() for each in results)
    typed = prompt.token_ids if isinstance(prompt.content, Tokenised) else pretrained.tokenize(prompt.text)

    def token(before: int, text: str) -> Token:
        if before < 0:
            return Token(text, None)
        others = zip(likeliest[before][:count], best[before], strict=False)
        return Token(text, own[before], 0.0, [(pretrained.decode([each]), log_prob) for each, log_prob in others])

    first = len(prompt.token_ids) - len(typed)
    return [token(place - 1, text) for place, text in enumerate(spelling.token_texts(pretrained, typed), start=first)]
