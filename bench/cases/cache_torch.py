"""PyTorch is given its position as a number, and attends to a slice: its quickest way."""

import data
import torch
import with_torch
from with_torch import Step, tensor

HEADS, CAPACITY, WIDTH, FILLED = 4, 32768, 64, 256


def rows(name: str, length: int) -> torch.Tensor:
    return tensor(data.uniform(name, (HEADS, length, WIDTH), -1, 1))


def cache_write() -> Step:
    cache, row = rows("k", CAPACITY), tensor(data.uniform("row", (HEADS, WIDTH), -1, 1))
    written = cache[:, FILLED - 1]

    def step() -> list[torch.Tensor]:
        cache[:, FILLED - 1] = row
        return [written]

    return with_torch.compile(step)


def cache_attention() -> Step:
    keys, values, x = rows("k", CAPACITY)[None], rows("v", CAPACITY)[None], rows("x", 1)[None]

    def step() -> list[torch.Tensor]:
        keys.narrow(2, FILLED - 1, 1).copy_(x)
        values.narrow(2, FILLED - 1, 1).copy_(x)
        attend = torch.nn.functional.scaled_dot_product_attention
        return [attend(x, keys[:, :, :FILLED], values[:, :, :FILLED])]

    return with_torch.compile(step)


CASES = {"cache_write": cache_write, "cache_attention": cache_attention}
