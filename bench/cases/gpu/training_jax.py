import data
import jax
import jax.numpy as jnp
from cases.gpu import sizes
from cases.networks_jax import normalise
from with_jax import Parameters, Step, adamw, cross_entropy, layer, named, training

HALF = jnp.bfloat16


def product(x: jax.Array, weight: jax.Array, bias: jax.Array | None = None) -> jax.Array:
    y = jnp.matmul(x.astype(HALF), weight.astype(HALF).T, precision="default")
    return y if bias is None else y + bias.astype(HALF)


def dense(p: Parameters, name: str, x: jax.Array) -> jax.Array:
    return product(x, p[f"{name}.weight"], p[f"{name}.bias"])


def gpt2() -> Step:
    batch, length, tokens, width, layers, heads = sizes.GPT2
    blocks = [f"blocks.{i}" for i in range(layers)]
    attention = "cudnn" if jax.default_backend() == "gpu" else "xla"

    def loss(p: Parameters, ids: jax.Array, y: jax.Array) -> jax.Array:
        x = p["embedding.weight"][ids] + p["positions"]
        for b in blocks:
            projection = (p[f"{b}.attention.in_proj_{part}"] for part in ("weight", "bias"))
            joined = product(normalise(p, f"{b}.norm", x, -1), *projection)
            parts = jnp.split(joined.reshape(batch, length, 3 * heads, -1), 3, 2)
            mixed = jax.nn.dot_product_attention(*parts, is_causal=True, implementation=attention)
            x += dense(p, f"{b}.attention.out_proj", mixed.reshape(x.shape))
            hidden = dense(p, f"{b}.mlp.1", normalise(p, f"{b}.mlp.0", x, -1))
            x += dense(p, f"{b}.mlp.3", jax.nn.gelu(hidden, approximate=False))
        scores = product(normalise(p, "head", x, -1), p["embedding.weight"])
        return cross_entropy(scores.astype(jnp.float32), y)

    p = named("embedding.weight", tokens, width) | named("positions", length, width)
    p |= layer("head", width)
    for b in blocks:
        p |= named(f"{b}.attention.in_proj_weight", 3 * width, width)
        p |= named(f"{b}.attention.in_proj_bias", 3 * width) | layer(f"{b}.norm", width)
        p |= layer(f"{b}.attention.out_proj", width, width) | layer(f"{b}.mlp.0", width)
        p |= layer(f"{b}.mlp.1", 4 * width, width) | layer(f"{b}.mlp.3", width, 4 * width)
    return training(loss, p, adamw, 1e-4, *data.text("", batch, length, tokens))


def resnet18() -> Step:
    """Channels last. It keeps no running averages, which would cost it a little."""

    def weights(name: str, inputs: int, outputs: int, size: int) -> Parameters:
        return named(f"{name}.0.weight", outputs, inputs, size, size) | layer(f"{name}.1", outputs)

    def normed(p: Parameters, name: str, x: jax.Array, stride: int) -> jax.Array:
        weight = p[f"{name}.0.weight"].astype(HALF)
        padding, layout = [(weight.shape[2] // 2,) * 2] * 2, ("NHWC", "OIHW", "NHWC")
        x = jax.lax.conv_general_dilated(
            x.astype(HALF),
            weight,
            (stride, stride),
            padding,
            None,
            None,
            layout,
            precision="default",
        )
        return normalise(p, f"{name}.1", x.astype(jnp.float32), (0, 1, 2)).astype(HALF)

    def loss(p: Parameters, x: jax.Array, y: jax.Array) -> jax.Array:
        x, padding = jax.nn.relu(normed(p, "0.0", x, 2)), ((0, 0), (1, 1), (1, 1), (0, 0))
        x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
        for b, stride in strides.items():
            change = normed(p, f"{b}.second", jax.nn.relu(normed(p, f"{b}.first", x, stride)), 1)
            x = jax.nn.relu(change + (normed(p, f"{b}.shortcut", x, 2) if stride > 1 else x))
        return cross_entropy(dense(p, "1", x.mean((1, 2))).astype(jnp.float32), y)

    strides = {f"0.{3 + block}": 2 if block in (2, 4, 6) else 1 for block in range(8)}
    width = sizes.RESNET[2]
    p = weights("0.0", 3, width, 7)
    for b, stride in strides.items():
        inputs, width = width, width * stride
        p |= weights(f"{b}.first", inputs, width, 3) | weights(f"{b}.second", width, width, 3)
        p |= weights(f"{b}.shortcut", inputs, width, 1) if stride > 1 else {}
    images, labels = sizes.images()
    p |= layer("1", 1000, width)
    return training(loss, p, adamw, 1e-4, images.transpose(0, 2, 3, 1), labels)


CASES = {"gpt2": gpt2, "resnet18": resnet18}
