from functools import partial

import data
import jax
import jax.numpy as jnp
from cases import operands
from with_jax import Step, with_gradients

Pair = tuple[jax.Array, jax.Array]


def cumprod(shape: data.Shape, dim: int) -> Step:
    return with_gradients(lambda a: jnp.cumprod(a, dim), *operands.cumprod(shape))


def linear_scan(shape: data.Shape, dim: int) -> Step:
    def advance(y: jax.Array, row: Pair) -> Pair:
        y = row[0] * y + row[1]
        return y, y

    def in_order(a: jax.Array, b: jax.Array) -> jax.Array:
        a, b = a.swapaxes(0, dim), b.swapaxes(0, dim)
        return jax.lax.scan(advance, jnp.zeros_like(b[0]), (a, b))[1].swapaxes(0, dim)

    def as_tree(a: jax.Array, b: jax.Array) -> jax.Array:
        def combine(left: Pair, right: Pair) -> Pair:
            return left[0] * right[0], left[1] * right[0] + right[1]

        return jax.lax.associative_scan(combine, (a, b), axis=dim)[1]

    form = in_order if jax.default_backend() == "cpu" else as_tree
    return with_gradients(form, *operands.linear_scan(shape))


CASES = {
    f"{make.__name__}_{suffix}": partial(make, *layout)
    for make in (cumprod, linear_scan)
    for suffix, layout in operands.SCANS.items()
}
