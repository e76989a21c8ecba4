from collections.abc import Callable
from functools import partial

import data
import jax
from with_jax import Parameters, Step, adam, cross_entropy, layer, linear, named, sgd, training


def embedding(rule: Callable) -> Step:
    def loss(p: Parameters, ids: jax.Array, y: jax.Array) -> jax.Array:
        return cross_entropy(linear(p, "1", p["0.weight"][ids].mean(1)), y)

    batch = data.labels("x", (256, 20), 100_000), data.labels("y", (256,), 10)
    return training(loss, named("0.weight", 100_000, 64) | layer("1", 10, 64), rule, 1e-2, *batch)


CASES = {"embedding_adam": partial(embedding, adam), "embedding_sgd": partial(embedding, sgd)}
