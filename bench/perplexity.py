"""What quantizing a Llama-style model does to its perplexity, in luagrad and in llama.cpp.

As llama-perplexity does, it scores the second half of each window of 512 tokens.
Besides the packages in with_llama.py, it needs tokenizers 1.0, safetensors and ml_dtypes.
"""

import argparse
import json
import math
import statistics
from pathlib import Path
from subprocess import check_output

import ml_dtypes  # noqa: F401 (it gives NumPy bfloat16)
import numpy as np
from run import BENCH, LUA
from safetensors.numpy import load_file
from tokenizers import Tokenizer
from with_llama import Model

WINDOW = 512
WIDTHS = {"f32": 32, "q8": 8, "q4": 4}


def our_losses(folder: Path, windows: np.ndarray, width: str) -> list[float]:
    lines = "".join(" ".join(map(str, ids)) + "\n" for ids in windows)
    command = [LUA, BENCH / "perplexity.lua", folder.resolve(), str(WIDTHS[width])]
    return list(map(float, check_output(command, input=lines, text=True, cwd=BENCH.parent).split()))


def their_losses(folder: Path, windows: np.ndarray, width: str) -> list[float]:
    config = json.loads((folder / "config.json").read_text())
    weights = load_file(folder / "model.safetensors")
    model = Model(config, lambda name, _: weights[name].astype(np.float32), width, WINDOW)
    losses, half = [], WINDOW // 2
    for ids in windows:
        model.prepare(ids, 0, half)
        scores = model.scores()[:-1]
        scores = scores - scores.max(1, keepdims=True)
        chosen = scores[np.arange(half - 1), ids[half + 1 :]]
        losses.append(float(np.mean(np.log(np.exp(scores).sum(1)) - chosen)))
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "folder", type=Path, help="with config.json, tokenizer.json and the weights"
    )
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=16, help="at most")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(options.folder / "tokenizer.json")).compile()
    ids = tokenizer.encode(options.text.read_text()).ids[: options.windows * WINDOW]
    if len(ids) < WINDOW:
        parser.error(f"the text has fewer than {WINDOW} tokens")
    windows = np.array(ids[: len(ids) - len(ids) % WINDOW]).reshape(-1, WINDOW)
    for side, losses in {"luagrad": our_losses, "llama.cpp": their_losses}.items():
        found = {}
        for width in WIDTHS:
            found[width] = math.exp(statistics.mean(losses(options.folder, windows, width)))
            change = found[width] / found["f32"] - 1
            print(f"{side:11}{width:5}{found[width]:9.3f}{change:+9.2%}", flush=True)


if __name__ == "__main__":
    main()
