import jax.numpy as jnp
from with_jax import Step, with_gradients

from cases import operands


def maximum() -> Step:
    return with_gradients(lambda x, y: jnp.maximum(jnp.exp(x), jnp.log(y)), *operands.maximum())


CASES = {"maximum": maximum}
