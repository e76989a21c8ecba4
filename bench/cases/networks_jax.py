import data
import jax
import jax.numpy as jnp
from with_jax import Parameters, Step, adamw, cross_entropy, layer, linear, named, training


def normalise(p: Parameters, name: str, x: jax.Array, axes: int | tuple[int, ...]) -> jax.Array:
    centred = x - x.mean(axes, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + 1e-5)
    return centred * scale * p[f"{name}.weight"] + p[f"{name}.bias"]


def cnn() -> Step:
    """Channels last. It keeps no running averages, which would cost it a little."""

    def loss(p: Parameters, x: jax.Array, y: jax.Array) -> jax.Array:
        for first in 0, 4:
            layout = "NHWC", "OIHW", "NHWC"
            x = jax.lax.conv_general_dilated(
                x, p[f"{first}.weight"], (1, 1), "SAME", None, None, layout
            )
            x = jax.nn.relu(normalise(p, str(first + 1), x, (0, 1, 2)))
            window = 1, 2, 2, 1
            x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
        hidden = jax.nn.relu(linear(p, "9", x.transpose(0, 3, 1, 2).reshape(len(x), -1)))
        return cross_entropy(linear(p, "11", hidden), y)

    p = named("0.weight", 32, 1, 3, 3) | layer("1", 32) | named("4.weight", 64, 32, 3, 3)
    p |= layer("5", 64) | layer("9", 128, 3136) | layer("11", 10, 128)
    images, labels = data.images("", 128, 28)
    return training(loss, p, adamw, 1e-4, images.transpose(0, 2, 3, 1), labels)


def lstm() -> Step:
    def loss(p: Parameters, x: jax.Array, y: jax.Array) -> jax.Array:
        def advance(state: list[jax.Array], driven: jax.Array) -> tuple[list[jax.Array], jax.Array]:
            i, f, g, o = jnp.split(driven + state[0] @ p["lstm.weight_hh_l0"].T, 4, 1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return [h, c], h

        driven = p["embedding.weight"][x.T] @ p["lstm.weight_ih_l0"].T
        driven += p["lstm.bias_ih_l0"] + p["lstm.bias_hh_l0"]
        outputs = jax.lax.scan(advance, [jnp.zeros((32, 256))] * 2, driven)[1]
        return cross_entropy(linear(p, "head", outputs), y.T)

    p = named("embedding.weight", 96, 256) | layer("head", 96, 256)
    for part in "ih", "hh":
        p |= named(f"lstm.weight_{part}_l0", 1024, 256) | named(f"lstm.bias_{part}_l0", 1024)
    return training(loss, p, adamw, 1e-4, *data.text("", 32, 64, 96))


def transformer() -> Step:
    blocks = [f"blocks.{i}" for i in range(4)]

    def loss(p: Parameters, ids: jax.Array, y: jax.Array) -> jax.Array:
        x = p["embedding.weight"][ids] + p["positions"]
        for b in blocks:
            joined = normalise(p, f"{b}.norm", x, -1) @ p[f"{b}.attention.in_proj_weight"].T
            joined = (joined + p[f"{b}.attention.in_proj_bias"]).reshape(16, 128, 12, 64)
            mixed = jax.nn.dot_product_attention(*jnp.split(joined, 3, 2), is_causal=True)
            x += linear(p, f"{b}.attention.out_proj", mixed.reshape(x.shape))
            hidden = linear(p, f"{b}.mlp.1", normalise(p, f"{b}.mlp.0", x, -1))
            x += linear(p, f"{b}.mlp.3", jax.nn.gelu(hidden, approximate=False))
        return cross_entropy(linear(p, "head.1", normalise(p, "head.0", x, -1)), y)

    p = named("embedding.weight", 96, 256) | named("positions", 128, 256)
    p |= layer("head.0", 256) | layer("head.1", 96, 256)
    for b in blocks:
        p |= named(f"{b}.attention.in_proj_weight", 768, 256) | named(
            f"{b}.attention.in_proj_bias", 768
        )
        p |= layer(f"{b}.norm", 256) | layer(f"{b}.attention.out_proj", 256, 256)
        p |= (
            layer(f"{b}.mlp.0", 256)
            | layer(f"{b}.mlp.1", 1024, 256)
            | layer(f"{b}.mlp.3", 256, 1024)
        )
    return training(loss, p, adamw, 1e-4, *data.text("", 16, 128, 96))


CASES = {"cnn": cnn, "lstm": lstm, "transformer": transformer}
