"""The seed and the inputs of the cases that time an op and its gradients."""

import data
import numpy as np

SCANS = {"dim1": ((256, 4096), 0), "dim2": ((256, 4096), 1), "row": ((2**22,), 0)}


def maximum() -> list[np.ndarray]:
    ranges = {"seed": (-1, 1), "x": (-2, 1), "y": (0.5, 8)}
    return [data.uniform(name, (2**22,), *bounds) for name, bounds in ranges.items()]


def cumprod(shape: data.Shape) -> list[np.ndarray]:
    return [data.uniform("seed", shape, 0, 1), data.uniform("a", shape, 0.999, 1.001)]


def linear_scan(shape: data.Shape) -> list[np.ndarray]:
    ranges = {"seed": (0, 1), "a": (0.5, 1), "b": (-1, 1)}
    return [data.uniform(name, shape, *bounds) for name, bounds in ranges.items()]
