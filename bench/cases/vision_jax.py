"""The small ResNet, channels last. It keeps no running averages, which would cost it a little."""

import data
import jax
from cases.networks_jax import normalise
from with_jax import Parameters, Step, cross_entropy, layer, linear, named, sgd, training

WIDTHS = [16, 16, 16, 32, 32, 64, 64]


def stage_parameters(name: str, before: int, after: int, size: int) -> Parameters:
    return named(f"{name}.0.weight", after, before, size, size) | layer(f"{name}.1", after)


def stage(p: Parameters, name: str, x: jax.Array, stride: int) -> jax.Array:
    weight, layout = p[f"{name}.0.weight"], ("NHWC", "OIHW", "NHWC")
    padding = [(weight.shape[-1] // 2,) * 2] * 2
    x = jax.lax.conv_general_dilated(x, weight, (stride, stride), padding, None, None, layout)
    return normalise(p, f"{name}.1", x, (0, 1, 2))


def resnet() -> Step:
    blocks = [(f"0.{2 * i + 1}", *WIDTHS[i : i + 2]) for i in range(len(WIDTHS) - 1)]

    def loss(p: Parameters, x: jax.Array, y: jax.Array) -> jax.Array:
        x = jax.nn.relu(stage(p, "0.0", x, 1))
        for name, before, after in blocks:
            hidden = jax.nn.relu(stage(p, f"{name}.body.0", x, after // before))
            shortcut = x if after == before else stage(p, f"{name}.shortcut", x, 2)
            x = jax.nn.relu(stage(p, f"{name}.body.1", hidden, 1) + shortcut)
        return cross_entropy(linear(p, "3", x.mean((1, 2))), y)

    p = stage_parameters("0.0", 3, WIDTHS[0], 3) | layer("3", 10, WIDTHS[-1])
    for name, before, after in blocks:
        p |= stage_parameters(f"{name}.body.0", before, after, 3)
        p |= stage_parameters(f"{name}.body.1", after, after, 3)
        if after != before:
            p |= stage_parameters(f"{name}.shortcut", before, after, 1)
    images = data.uniform("x", (32, 3, 32, 32), 0, 1).transpose(0, 2, 3, 1)
    return training(loss, p, sgd, 1e-3, images, data.labels("y", (32,), 10))


CASES = {"resnet": resnet}
