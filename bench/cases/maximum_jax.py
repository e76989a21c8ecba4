import jax.numpy as jnp
from cases import operands
from with_jax import Step, with_gradients


def maximum() -> Step:
    return with_gradients(lambda x, y: jnp.maximum(jnp.exp(x), jnp.log(y)), *operands.maximum())


CASES = {"maximum": maximum}
