from collections.abc import Callable
from functools import partial

import torch
from cases import scans_torch
from cases.gpu import sizes
from torch.nn import functional
from with_torch import Step, compile, tensor


def plain(f: Callable, *more: int) -> Step:
    f, operands = compile(f), [tensor(x) for x in sizes.plain_operands()]
    return lambda: (f(*operands, *more),)


CASES = {
    "copy": partial(plain, lambda x, row: x.clone()),
    "chain": partial(plain, lambda x, row: torch.maximum((x * row).exp(), x.log() + 2)),
    "layer_norm": partial(plain, lambda x, row: functional.layer_norm(x, row.shape, row, row)),
}
for dim in 0, 1:
    for name, make in {
        "sum": partial(plain, lambda x, row, dim: x.sum(dim)),
        "softmax": partial(plain, lambda x, row, dim: x.softmax(dim)),
        "cumsum": partial(plain, lambda x, row, dim: x.cumsum(dim)),
        "cumprod": partial(scans_torch.cumprod, sizes.SHAPE),
        "linear_scan": partial(scans_torch.linear_scan, sizes.SHAPE),
    }.items():
        CASES[f"{name}_dim{dim + 1}"] = partial(make, dim)
