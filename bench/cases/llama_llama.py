import json
import os
from functools import partial
from pathlib import Path

import data
import numpy as np
from with_llama import TYPES, Model, Shape, Step

PROMPT, LONG_PROMPT = 128, 2048
WORK = {"prompt": (0, PROMPT), "token": (PROMPT, 1), "late": (LONG_PROMPT, 1)}


def weight_of(name: str, shape: Shape) -> np.ndarray:
    if len(shape) == 1:
        return np.ones(shape, np.float32)
    weight = data.uniform(name, shape, -7, 7.49).round() / 256
    weight.reshape(-1, 32)[:, 0] = -8 / 256
    return weight


def make(width: str, cached: int, fresh: int) -> Step:
    config = json.loads(
        Path(os.environ.get("BENCH_LLAMA_CONFIG", "bench/cases/llama.json")).read_text()
    )
    text = data.labels("text", (cached + fresh,), config["vocab_size"])
    model = Model(config, weight_of, width, len(text))
    if cached:
        model.prepare(text[:cached], 0)
        model.scores()
    model.prepare(text[cached:], cached)
    return lambda: list(model.scores()[0, :64].reshape(4, 16))


CASES = {
    f"llama_{width}_{name}": partial(make, width, *work)
    for width in TYPES
    for name, work in WORK.items()
}
