import data
import jax
import jax.numpy as jnp
from with_jax import Parameters, Step, adam, cross_entropy, layer, linear, sgd, training


def tiny() -> Step:
    def loss(p: Parameters, x: jax.Array, y: jax.Array) -> jax.Array:
        hidden = jnp.tanh(linear(p, "2", jnp.tanh(linear(p, "0", x))))
        return jnp.square(linear(p, "4", hidden) - y).mean()

    parameters = layer("0", 16, 2) | layer("2", 16, 16) | layer("4", 1, 16)
    batch = data.uniform("x", (32, 2), -1, 1), data.uniform("y", (32, 1), -1, 1)
    return training(loss, parameters, sgd, 0.01, *batch)


def mlp() -> Step:
    def loss(p: Parameters, x: jax.Array, y: jax.Array) -> jax.Array:
        return cross_entropy(linear(p, "2", jax.nn.relu(linear(p, "0", x))), y)

    batch = data.uniform("x", (128, 784), 0, 1), data.labels("y", (128,), 10)
    return training(loss, layer("0", 256, 784) | layer("2", 10, 256), adam, 1e-3, *batch)


CASES = {"tiny": tiny, "mlp": mlp}
