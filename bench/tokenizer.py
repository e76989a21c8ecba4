"""luagrad's speed over that of Hugging Face's `tokenizers` 1.0, each on one thread.

usage: tokenizer.py TEXT TOKENIZER_JSON...
Each encodes the text whole, then again with its cache of words full, and then line by line.
"""

import subprocess
import sys
import time
from pathlib import Path

import tokenizers

ROUNDS = 3


def theirs(path: str, text: str) -> list[float]:
    tokenizer, seconds = tokenizers.Tokenizer.from_file(path).compile(), []
    for texts in [[text], [text], [line for line in text.split("\n") if line]]:
        start = time.process_time()
        for one in texts:
            len(tokenizer.encode(one).ids)
        seconds.append(time.process_time() - start)
    return seconds


def ours(path: str, text_path: str) -> list[float]:
    printed = subprocess.check_output(["luajit", "bench/tokenizer.lua", path, text_path])
    return [float(word) for word in printed.split()]


def best(rounds: list[list[float]]) -> list[float]:
    return [min(column) for column in zip(*rounds, strict=True)]


if __name__ == "__main__":
    tokenizers.set_max_threads(1)
    text_path, *paths = sys.argv[1:]
    text = Path(text_path).read_text()
    for path in paths:
        peer = best([theirs(path, text) for _ in range(ROUNDS)])
        own = best([ours(path, text_path) for _ in range(ROUNDS)])
        ratios = " ".join(f"{a / b:.2f}" for a, b in zip(peer, own, strict=True))
        print(f"{path}: {ratios}; {len(text.encode()) / own[0] / 1e6:.0f} MB/s the first time")
