"""PyTorch's side of compare.py. It prints the seconds and the size, as worker.lua does."""

import sys
import time
from collections.abc import Callable
from typing import Any

import data
import torch

SQUARE = (1000, 1000)
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT,
    "broadcast": lambda x: x[0].expand(x.shape),
}


def uniform(name: str, shape: data.Shape, low: float, high: float) -> torch.Tensor:
    return torch.from_numpy(data.uniform(name, shape, low, high))


def put(x: torch.Tensor, key: Any, value: Any) -> torch.Tensor:
    x[key] = value
    return x


def mean_seconds(f: Callable[[], Any], seconds: float) -> float:
    count, started = 0, time.perf_counter()
    while not count or time.perf_counter() - started < seconds:
        f()
        count += 1
    return (time.perf_counter() - started) / count


def main(seconds: float) -> None:
    noise = uniform("s", (1000, 32, 32), -0.02, 0.02)
    varied = {
        "a": uniform("a", SQUARE, -2, 2),
        "p": uniform("p", SQUARE, 0.01, 0.99),
        "q": uniform("q", SQUARE, 0.999, 1.001),
        "m": uniform("m", SQUARE, -1, 1) > 0,
        "s": noise + noise.mT + torch.eye(32),
    }
    fixed = {
        "torch": torch,
        "F": torch.nn.functional,
        "b": uniform("second", SQUARE, -2, 2),
        "i": torch.from_numpy(data.labels("i", SQUARE, 1000)),
        "v": torch.from_numpy(data.labels("v", (1000,), 1000)),
        "r": uniform("r", (1000, 32, 32), -1, 1),
        "put": put,
    }
    for line in sys.stdin:
        layout, expression = line.split(maxsplit=1)
        names = fixed | {name: LAYOUTS[layout](x) for name, x in varied.items()}
        f = eval(f"lambda: {expression}", names)
        size = f().double().abs().mean().item()
        mean_seconds(f, seconds)
        print(mean_seconds(f, seconds), size, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
