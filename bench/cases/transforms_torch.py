from collections.abc import Callable, Sequence
from functools import partial

import data
import torch
from torch.nn.functional import linear, mse_loss
from torch.utils.checkpoint import checkpoint
from with_torch import Step, compile, tensor

EXAMPLES, LAYERS, BLOCK = 32, 64, 8
SHAPES = (16, 2), (16,), (16, 16), (16,), (1, 16), (1,)


def example_loss(p: Sequence[torch.Tensor], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    hidden = linear(linear(x, p[0], p[1]).tanh(), p[2], p[3]).tanh()
    return mse_loss(linear(hidden, p[4], p[5]), y)


def on_examples(f: Callable) -> Step:
    p = [tensor(data.uniform(f"p{i}", shape, -0.5, 0.5)) for i, shape in enumerate(SHAPES, 1)]
    x, y = data.uniform("x", (EXAMPLES, 2), -1, 1), data.uniform("y", (EXAMPLES, 1), -1, 1)
    return partial(compile(f), p, tensor(x), tensor(y))


def loop(p: Sequence[torch.Tensor], x: torch.Tensor, y: torch.Tensor) -> list[torch.Tensor]:
    rows = [torch.func.grad(example_loss)(p, x[i], y[i]) for i in range(EXAMPLES)]
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def deep(call: Callable) -> Step:
    names = [f"w{i}" for i in range(1, LAYERS + 1)]
    weights = [tensor(data.uniform(n, (128, 128), -0.16, 0.16)).requires_grad_() for n in names]
    inputs = tensor(data.uniform("x", (4096, 128), -1, 1))

    def block(x: torch.Tensor, first: int) -> torch.Tensor:
        for weight in weights[first : first + BLOCK]:
            x = linear(x, weight).tanh()
        return x

    @compile
    def loss(x: torch.Tensor) -> torch.Tensor:
        for first in range(0, LAYERS, BLOCK):
            x = call(block, x, first)
        return (x * x).sum()

    return lambda: torch.autograd.grad(loss(inputs), weights)[:1]


CASES = {
    "per_example": lambda: on_examples(
        torch.func.vmap(torch.func.grad(example_loss), in_dims=(None, 0, 0))
    ),
    "per_example_loop": lambda: on_examples(loop),
    "deep": partial(deep, lambda f, *arguments: f(*arguments)),
    "deep_checkpoint": partial(deep, partial(checkpoint, use_reentrant=False)),
}
