"""Derivatives through a method's step, whose fast form has hand-written gradients and loops of no fixed length."""

import functools

import jax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Int, PyTree

from jaxctrl.core.attributes.contract import Text
from jaxctrl.core.lm.contract import AnyCache, LanguageModel
from jaxctrl.core.lm.linear import with_plain_products
from jaxctrl.core.lm.stacked_cache import is_stacked, with_plain_caches
from jaxctrl.core.methods.contract import Method, Proposal, cache_for


class Differentiable(Method):
    """Steps as `method` does. Its derivatives are those of the same step on plain caches and products."""

    takes_any_cache = True

    method: Method

    def init(self, model: LanguageModel, text: Text, cache: AnyCache) -> PyTree:
        return self.method.init(model, text, cache_for(self.method, cache))

    def step(
        self, model: LanguageModel, state: PyTree, token: Int[Array, "rows"], index: Int[Array, "rows"]
    ) -> tuple[PyTree, Proposal]:
        return _step(self.method, model, state, token, index)


@jax.custom_jvp
def _step(method: Method, *arguments: PyTree) -> tuple[PyTree, Proposal]:
    return method.step(*arguments)


@functools.partial(_step.defjvp, symbolic_zeros=True)
def _step_with_tangents(primals: PyTree, tangents: PyTree) -> PyTree:
    """Zeros as tangents would double every product with the weights, so those leaves are held still."""
    leaves, structure = jax.tree.flatten(primals)
    slopes = jax.tree.leaves(tangents)
    moving = [place for place, slope in enumerate(slopes) if not isinstance(slope, SymbolicZero)]

    def of_moving(*values: Array) -> PyTree:
        moved = dict(zip(moving, values, strict=True))
        return _plain_step(
            *jax.tree.unflatten(structure, [moved.get(place, leaf) for place, leaf in enumerate(leaves)])
        )

    return jax.jvp(of_moving, [leaves[place] for place in moving], [slopes[place] for place in moving])


def _plain_step(method: Method, model: LanguageModel, state: PyTree, *arguments: Array) -> tuple[PyTree, Proposal]:
    def restacked(before: PyTree, after: PyTree) -> PyTree:
        return before.holding(after) if is_stacked(before) else after

    plain = with_plain_caches(state)
    following, proposal = with_plain_products(method).step(with_plain_products(model), plain, *arguments)
    return jax.tree.map(restacked, state, following, is_leaf=is_stacked), proposal
