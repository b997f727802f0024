"""How likely the unsteered model finds each token of a prompt."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.engine.decoders import padded
from jaxctrl.engine.programs import ShardedModel
from jaxctrl.engine.samples import Token
from jaxctrl.models import spelling
from jaxctrl.requests.prompts import Tokenised
from jaxctrl.requests.request import MOST_ALTERNATIVES, Request
from jaxctrl.runtime import devices
from jaxctrl.runtime.compiling import Program

_POSITIONS_AT_ONCE = 128
"""All of a long prompt's logits would take gigabytes."""


@Program
def _log_probs(
    model: LanguageModel, tokens: Int[Array, "1 positions"], *, mesh: Mesh
) -> tuple[Float[Array, "after"], Float[Array, "after count"], Int[Array, "after count"]]:
    """Returns, for each token after the first, its log-probability and the likeliest with theirs."""
    tokens = tokens[:, : model.context]
    hidden = model.read(tokens, jnp.full(1, tokens.shape[1], jnp.int32))[0][0, :-1]
    following = tokens[0, 1:, None]
    parts = []
    for start in range(0, len(hidden), _POSITIONS_AT_ONCE):
        span = slice(start, start + _POSITIONS_AT_ONCE)
        log_probs = jax.nn.log_softmax(model.logits(hidden[span]))
        best = jax.lax.top_k(log_probs, min(MOST_ALTERNATIVES, model.vocab_size))
        parts.append((jnp.take_along_axis(log_probs, following[span], axis=-1)[:, 0], *best))
    return devices.gather(jax.tree.map(lambda *own: jnp.concatenate(own), *parts), mesh)


def prompt_tokens(request: Request, model: ShardedModel) -> list[Token]:
    """Returns a prompt's tokens, less a start token that was added. Without one, the first has no log-probability."""
    pretrained = request.spec.pretrained
    prompt = request.prompt
    tokens = devices.replicate(padded(prompt.token_ids).tokens, model.mesh)
    results = _log_probs(model.model, tokens, mesh=model.mesh)
    log_probs, best, likeliest = (np.asarray(result).tolist() for result in results)

    def token(place: int, text: str) -> Token:
        part = spelling.part_of(pretrained, prompt.token_ids[place])
        if place == 0:
            return Token(text, None, part=part)
        others = zip(likeliest[place - 1][: request.alternatives or 0], best[place - 1], strict=False)
        alternatives = [(spelling.bytes_of(pretrained, other), value) for other, value in others]
        return Token(text, log_probs[place - 1], alternatives=alternatives, part=part)

    typed = prompt.token_ids if isinstance(prompt.content, Tokenised) else pretrained.tokenize(prompt.text)
    first = len(prompt.token_ids) - len(typed)
    return [token(place, text) for place, text in enumerate(spelling.token_texts(pretrained, typed), start=first)]
