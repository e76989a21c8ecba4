import data
import jax
import jax.numpy as jnp
from with_jax import Parameters, Step, adam, layer, linear, training


def physics() -> Step:
    def loss(p: Parameters, t: jax.Array) -> jax.Array:
        def u(t: jax.Array) -> jax.Array:
            hidden = jnp.tanh(linear(p, "2", jnp.tanh(linear(p, "0", 4 * t - 2))))
            return 1 - t + t * t * linear(p, "4", hidden)

        ones = jnp.ones_like(t)
        (value, velocity), slopes = jax.jvp(lambda t: jax.jvp(u, (t,), (ones,)), (t,), (ones,))
        return jnp.square(slopes[1] + 2 * velocity + 17 * value).mean()

    parameters = layer("0", 32, 1) | layer("2", 32, 32) | layer("4", 1, 32)
    return training(loss, parameters, adam, 1e-3, data.uniform("t", (64, 1), 0, 1))


CASES = {"physics": physics}
