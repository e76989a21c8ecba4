"""What the JAX cases share."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import data
import jax
import jax.numpy as jnp
import numpy as np

Step = Callable[[], Sequence[jax.Array]]
Parameters = dict[str, jax.Array]
finish = jax.block_until_ready
to_numpy = np.asarray


def start(mode: str, device_name: str) -> None:
    jax.config.update("jax_platforms", device_name.partition(":")[0])
    jax.config.update("jax_default_matmul_precision", "float32")


def seconds_of(step: Step, count: int) -> float:
    started = time.perf_counter()
    for _ in range(count - 1):
        step()
    finish(step())
    return time.perf_counter() - started


def device_peak() -> int:
    return (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)


def named(name: str, *shape: int) -> Parameters:
    return {name: jnp.asarray(data.parameter(name, shape))}


def layer(name: str, *shape: int) -> Parameters:
    """A weight and a bias, with PyTorch's names and layouts."""
    return named(f"{name}.weight", *shape) | named(f"{name}.bias", shape[0])


def linear(parameters: Parameters, name: str, x: jax.Array) -> jax.Array:
    return x @ parameters[f"{name}.weight"].T + parameters[f"{name}.bias"]


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[..., None], -1).mean()


def with_gradients(f: Callable, seed: np.ndarray, *inputs: np.ndarray) -> Step:
    """A step that gives f's value and its gradient by each input."""

    @partial(jax.jit, donate_argnums=0, keep_unused=True)
    def run(reused: Any, seed: jax.Array, *inputs: jax.Array) -> Sequence[jax.Array]:
        value, pull_back = jax.vjp(f, *inputs)
        return value, *pull_back(seed)

    arguments = [jnp.asarray(x) for x in (seed, *inputs)]
    results = tuple(jnp.zeros_like(x) for x in arguments)

    def step() -> Sequence[jax.Array]:
        nonlocal results
        results = run(results, *arguments)
        return results

    return step


def sgd(lr: float, parameters: Any, gradients: Any, state: Any) -> tuple[Any, Any]:
    return jax.tree.map(lambda p, g: p - lr * g, parameters, gradients), state


def adam(lr: float, parameters: Any, gradients: Any, state: Any) -> tuple[Any, Any]:
    count, mean, square = state
    count += 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradients)
    rate, scale = lr / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)

    def update(p: jax.Array, m: jax.Array, v: jax.Array) -> jax.Array:
        return p - rate * m / (jnp.sqrt(v) * scale + 1e-8)

    return jax.tree.map(update, parameters, mean, square), (count, mean, square)


def adamw(lr: float, parameters: Any, gradients: Any, state: Any) -> tuple[Any, Any]:
    return adam(lr, jax.tree.map(lambda p: p * (1 - 0.01 * lr), parameters), gradients, state)


def training(loss_of: Callable, parameters: Any, rule: Callable, lr: float, *batch: Any) -> Step:
    @partial(jax.jit, donate_argnums=(0, 1))
    def run(parameters: Any, state: Any, *batch: jax.Array) -> tuple[jax.Array, Any, Any]:
        loss, gradients = jax.value_and_grad(loss_of)(parameters, *batch)
        return loss, *rule(lr, parameters, gradients, state)

    moments = (jax.tree.map(jnp.zeros_like, parameters) for _ in range(2))
    state = (jnp.zeros(()), *moments) if rule is not sgd else None
    arguments = [jnp.asarray(x) for x in batch]

    def step() -> Sequence[jax.Array]:
        nonlocal parameters, state
        loss, parameters, state = run(parameters, state, *arguments)
        return (loss,)

    return step
