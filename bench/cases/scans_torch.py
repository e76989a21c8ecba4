from functools import partial
from typing import Any

import data
import torch
from cases import operands
from with_torch import Step, with_gradients


def scan(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Along the first dimension: on a CPU a loop over wide rows, and else by halving the length."""
    y = torch.empty_like(b)
    y[0] = b[0]
    if len(b) <= (b[0].numel() if b.is_cpu else 1):
        for i in range(1, len(b)):
            torch.addcmul(b[i], a[i], y[i - 1], out=y[i])
    else:
        y[1::2] = scan(a[1::2] * a[::2], torch.addcmul(b[1::2], a[1::2], b[::2]))
        y[2::2] = torch.addcmul(b[2::2], a[2::2], y[1:-1:2])
    return y


class LinearScan(torch.autograd.Function):
    """PyTorch has no such op. This is the quick way to write one, for lengths of 2^n."""

    @staticmethod
    def forward(context: Any, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        y = scan(a, b)
        context.save_for_backward(a, y)
        return y

    @staticmethod
    def backward(context: Any, seed: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        a, y = context.saved_tensors
        by_b = scan(a.roll(-1, 0).flip(0), seed.flip(0)).flip(0)
        by_a = torch.zeros_like(a)
        by_a[1:] = by_b[1:] * y[:-1]
        return by_a, by_b


def cumprod(shape: data.Shape, dim: int) -> Step:
    return with_gradients(lambda a: a.cumprod(dim), *operands.cumprod(shape))


def linear_scan(shape: data.Shape, dim: int) -> Step:
    def along(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        a, b = (x.transpose(0, dim).contiguous() for x in (a, b))
        return LinearScan.apply(a, b).transpose(0, dim)

    return with_gradients(along, *operands.linear_scan(shape))


CASES = {
    f"{make.__name__}_{suffix}": partial(make, *layout)
    for make in (cumprod, linear_scan)
    for suffix, layout in operands.SCANS.items()
}
