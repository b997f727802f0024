"""Linear maps whose transpose is written by hand."""

from collections.abc import Callable

import jax
from jax.custom_derivatives import custom_vjp_primal_tree_values
from jaxtyping import Array, PyTree

Map = Callable[[PyTree, Array], Array]


def with_transpose(forwards: Map, backwards: Map, reference: Map) -> Map:
    """`forwards(constants, x)` is linear in x, and `backwards` gives its gradient by x.

    A scan then saves the constants once, and no slice of them for each layer. Steering never wants their own gradient.
    Where someone does, it is that of `reference`, which computes the same in a way that JAX can differentiate.
    """
    mapped = jax.custom_vjp(forwards)

    def save(constants: PyTree, x: PyTree) -> tuple[Array, PyTree]:
        is_wanted = any(leaf.perturbed for leaf in jax.tree.leaves(constants))
        constants, x = custom_vjp_primal_tree_values((constants, x))
        return forwards(constants, x), (constants, x if is_wanted else None)

    def pull_back(saved: PyTree, cotangent: PyTree) -> tuple[PyTree, Array]:
        constants, x = saved
        (own,) = [None] if x is None else jax.vjp(lambda varied: reference(varied, x), constants)[1](cotangent)
        return own, backwards(constants, cotangent)

    mapped.defvjp(save, pull_back, symbolic_zeros=True)
    return mapped
