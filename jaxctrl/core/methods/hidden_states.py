"""The unsteered hidden state of each token, for an attribute that is not lexical."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.methods.contract import Method, Proposal


def own_cache(attribute: Attribute | None, method: Method, cache: AnyCache) -> AnyCache:
    """Returns a cache for the attribute's own pass, or None where it takes none."""
    return None if attribute is None or attribute.is_lexical or method.gives_hidden else jax.tree.map(jnp.copy, cache)


def unsteered_hidden(
    model: LanguageModel, cache: AnyCache, proposal: Proposal, token: Int[Array, "rows"]
) -> tuple[AnyCache, Float[Array, "rows width"]]:
    """Returns the next cache too. Where nothing has the state and nothing needs it, it is zeros."""
    if cache is None:
        return None, jnp.zeros((len(token), model.width), jnp.float32) if proposal.hidden is None else proposal.hidden
    hidden, entry = model.step(model.embed(token), cache)
    return cache.append(entry), hidden
