"""The sizes of the GPU's cases. BENCH_SMALL shrinks them, to try the harness without one."""

import os

import data
import numpy as np

SMALL = "BENCH_SMALL" in os.environ
SIDE = 32 if SMALL else 8192
SHAPE = SIDE, SIDE
# Texts in a batch, their length, tokens, width, layers and heads.
GPT2 = (2, 8, 37, 16, 1, 2) if SMALL else (16, 1024, 50257, 768, 12, 12)
# Images in a batch, their side, and the first stage's channels.
RESNET = (4, 64, 2) if SMALL else (256, 224, 64)


def plain_operands() -> list[np.ndarray]:
    return [data.uniform("x", SHAPE, 0.5, 2), data.uniform("row", (SIDE,), 0.5, 2)]


def images() -> list[np.ndarray]:
    batch, side, _ = RESNET
    return [data.uniform("x", (batch, 3, side, side), -1, 1), data.labels("y", (batch,), 1000)]
