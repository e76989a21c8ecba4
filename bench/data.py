"""Inputs and weights that data.lua makes too, bit for bit."""

import math

import numpy as np

PRIME = 1000003
Shape = tuple[int, ...]


def fractions(name: str, shape: Shape) -> np.ndarray:
    start = 0
    for byte in name.encode():
        start = (start * 31 + byte) % PRIME
    position = (start + np.arange(min(math.prod(shape), PRIME), dtype=np.int64)) % PRIME
    return (position * position % PRIME * 7919 + position) % PRIME / PRIME


def uniform(name: str, shape: Shape, low: float, high: float) -> np.ndarray:
    return np.resize((low + (high - low) * fractions(name, shape)).astype(np.float32), shape)


def labels(name: str, shape: Shape, classes: int) -> np.ndarray:
    return np.resize((fractions(name, shape) * classes).astype(np.int64), shape)


def parameter(name: str, shape: Shape) -> np.ndarray:
    bound = 1 / math.sqrt(math.prod(shape[1:])) if len(shape) > 1 else 0.1
    centre = 1 if len(shape) == 1 and name.endswith("weight") else 0
    return uniform(name, shape, centre - bound, centre + bound)


def images(name: str, batch: int, side: int) -> list[np.ndarray]:
    return [uniform(name + "x", (batch, 1, side, side), 0, 1), labels(name + "y", (batch,), 10)]


def text(name: str, batch: int, length: int, characters: int) -> list[np.ndarray]:
    return [labels(name + part, (batch, length), characters) for part in "xy"]
