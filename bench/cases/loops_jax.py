from functools import partial

import data
import jax
import jax.numpy as jnp
from with_jax import Step, with_gradients

LENGTH, DT = 1000, 0.01
Pair = tuple[jax.Array, jax.Array]


def gru(batch: int, width: int) -> Step:
    def run(h: jax.Array, xs: jax.Array, w: jax.Array, u: jax.Array, b: jax.Array) -> jax.Array:
        def cell(state: jax.Array, x: jax.Array) -> Pair:
            a, r = jnp.split(x @ w.T + b, 3, 1), jnp.split(state @ u.T, 3, 1)
            n = jnp.tanh(a[2] + jax.nn.sigmoid(a[0] + r[0]) * r[2])
            state = n + jax.nn.sigmoid(a[1] + r[1]) * (state - n)
            return state, state

        return jax.lax.scan(cell, h, xs)[1]

    bound, sizes = width**-0.5, (LENGTH, batch, width)
    return with_gradients(
        run,
        data.uniform("seed", sizes, -1, 1),
        data.uniform("h", (batch, width), -1, 1),
        data.uniform("xs", sizes, -1, 1),
        data.uniform("w", (3 * width, width), -bound, bound),
        data.uniform("u", (3 * width, width), -bound, bound),
        data.uniform("b", (3 * width,), -bound, bound),
    )


def rk4(count: int) -> Step:
    def run(start: jax.Array, mu: jax.Array) -> jax.Array:
        def slope(s: jax.Array) -> jax.Array:
            return jnp.stack([s[1], mu * (1 - s[0] * s[0]) * s[1] - s[0]])

        def step(s: jax.Array, _: None) -> Pair:
            k1 = slope(s)
            k2 = slope(s + DT / 2 * k1)
            k3 = slope(s + DT / 2 * k2)
            s = s + DT / 6 * (k1 + 2 * k2 + 2 * k3 + slope(s + DT * k3))
            return s, s

        return jax.lax.scan(step, start, length=LENGTH)[1]

    return with_gradients(
        run,
        data.uniform("seed", (LENGTH, 2, count), 0, 1),
        data.uniform("start", (2, count), 0.5, 2),
        data.uniform("mu", (count,), 0.5, 1.5),
    )


def leapfrog(chains: int, width: int) -> Step:
    def run(q: jax.Array, p: jax.Array, a: jax.Array) -> jax.Array:
        @jax.grad
        def force(x: jax.Array) -> jax.Array:
            z = x @ a
            return -(0.5 * z * z + 0.1 * x * x * x * x).sum()

        def step(state: Pair, _: None) -> tuple[Pair, None]:
            half = state[1] + DT / 2 * force(state[0])
            moved = state[0] + DT * half
            return (moved, half + DT / 2 * force(moved)), None

        return jax.lax.scan(step, (q, p), length=LENGTH)[0][0]

    bound, sizes = width**-0.5, (chains, width)
    return with_gradients(
        run,
        *(data.uniform(name, sizes, -1, 1) for name in ("seed", "q", "p")),
        data.uniform("a", (width, width), -bound, bound),
    )


CASES = {
    "gru_small": partial(gru, 1, 32),
    "gru": partial(gru, 32, 128),
    "rk4_small": partial(rk4, 1),
    "rk4": partial(rk4, 1024),
    "leapfrog_small": partial(leapfrog, 1, 10),
    "leapfrog": partial(leapfrog, 64, 64),
}
