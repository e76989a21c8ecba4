from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from cases import scans_jax
from cases.gpu import sizes
from cases.networks_jax import normalise
from with_jax import Step


def plain(f: Callable, *more: int) -> Step:
    run = jax.jit(lambda x, row: (f(x, row, *more),))
    return partial(run, *map(jnp.asarray, sizes.plain_operands()))


CASES = {
    "chain": partial(plain, lambda x, row: jnp.maximum(jnp.exp(x * row), jnp.log(x) + 2)),
    "layer_norm": partial(
        plain, lambda x, row: normalise({".weight": row, ".bias": row}, "", x, 1)
    ),
}
for dim in 0, 1:
    for name, make in {
        "sum": partial(plain, lambda x, row, dim: x.sum(dim)),
        "softmax": partial(plain, lambda x, row, dim: jax.nn.softmax(x, dim)),
        "cumsum": partial(plain, lambda x, row, dim: x.cumsum(dim)),
        "cumprod": partial(scans_jax.cumprod, sizes.SHAPE),
        "linear_scan": partial(scans_jax.linear_scan, sizes.SHAPE),
    }.items():
        CASES[f"{name}_dim{dim + 1}"] = partial(make, dim)
