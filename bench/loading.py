"""Decoding and augmenting JPEGs, beside torchvision's DataLoader with as many workers.

torchvision runs in two ways: as ImageFolder comes, with Pillow, and as its guide advises for speed,
with its own decoder and uint8 tensors. The benchmark fails below 1.5 times the faster of them.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.io import decode_image
from torchvision.transforms import v2

TARGET = 1.5
BATCH = 32
DISTINCT = 64
RECIPES = {
    "train": [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()],
    "jitter": [
        v2.RandomResizedCrop(224),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.4, 0.4, 0.4, 0.1),
    ],
    "evaluate": [v2.Resize(256), v2.CenterCrop(224)],
}
NORMALIZE = [
    v2.ToImage(),
    v2.ToDtype(torch.float32, scale=True),
    v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
]


def write_pictures(folder: Path, count: int) -> None:
    """Shapes with grain, of ImageNet's usual size and about its bytes: 500 x 375, and 95 kB."""
    generator = np.random.default_rng(0)
    for i in range(count):
        path = folder / f"class{i % 2}" / f"{i}.jpg"
        path.parent.mkdir(exist_ok=True)
        if i >= DISTINCT:
            path.hardlink_to(path.with_stem(str(i % DISTINCT)))
            continue
        shapes = Image.fromarray(generator.integers(0, 256, (24, 32, 3), dtype=np.uint8))
        smooth = np.asarray(shapes.resize((500, 375), Image.Resampling.BICUBIC))
        grainy = np.clip(smooth + generator.normal(0, 12, (375, 500, 1)), 0, 255)
        Image.fromarray(grainy.astype(np.uint8)).save(path, quality=90)


def time_pass(pictures: ImageFolder, workers: int) -> tuple[float, int, float]:
    """The seconds, the number of pictures, and the sum of their first rows."""
    start, count, total = time.perf_counter(), 0, 0.0
    for x, _ in torch.utils.data.DataLoader(pictures, BATCH, shuffle=True, num_workers=workers):
        count, total = count + len(x), total + x[:, :, 0].sum().item()
    return time.perf_counter() - start, count, total


def measure(recipe: str, folder: Path, workers: int, ours: subprocess.Popen[str]) -> list[float]:
    """The pictures a second of luagrad, and of torchvision in each way."""
    assert ours.stdin and ours.stdout
    print(recipe, file=ours.stdin, flush=True)
    results = [tuple(map(float, ours.stdout.readline().split()))]
    transform = v2.Compose(RECIPES[recipe] + NORMALIZE)
    for reading in ({}, {"loader": decode_image}):
        results.append(time_pass(ImageFolder(folder, transform, **reading), workers))
    assert len({count for _, count, _ in results}) == 1
    if recipe == "evaluate":
        means = [total / (count * 3 * 224) for _, count, total in results]
        np.testing.assert_allclose(means[1:], means[0], atol=2e-3)
    return [count / seconds for seconds, count, _ in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", default=list(RECIPES))
    parser.add_argument("--pictures", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workers", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    script, ratios = Path(__file__).with_suffix(".lua"), []
    print(f"Pictures a second, with {arguments.workers} workers")
    print(f"{'Recipe':10}{'luagrad':>9}{'Pillow':>9}{'Tensors':>9}{'Times as fast':>15}")
    with tempfile.TemporaryDirectory() as folder:
        write_pictures(Path(folder), arguments.pictures)
        command = [os.environ.get("LUA", "luajit"), script, folder, BATCH, arguments.workers]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(list(map(str, command)), text=True, **pipes) as ours:
            for recipe in arguments.recipes:
                rounds = [
                    measure(recipe, Path(folder), arguments.workers, ours)
                    for _ in range(arguments.rounds)
                ]
                rates = np.median(rounds, axis=0)
                ratios.append(rates[0] / max(rates[1:]))
                print(f"{recipe:10}{''.join(f'{rate:9.0f}' for rate in rates)}{ratios[-1]:15.2f}")
    sys.exit(int(min(ratios) < TARGET))


if __name__ == "__main__":
    main()
