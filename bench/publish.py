"""Puts the measurements of `run.py --json` into docs/performance.md, and draws its chart."""

import json
import re
import statistics
import sys
from pathlib import Path

from matplotlib import pyplot
from run import BENCH, OURS, SIDES, duration, rival_of

DOCS = BENCH.parent / "docs"
MODES = {"eager": "Eager, over eager PyTorch", "compiled": "Compiled, over the fastest peer"}
WORK = {
    "tiny": "Step, 2-16-16-1",
    "mlp": "Step, 784-256-10",
    "cnn": "Step, CNN",
    "lstm": "Step, LSTM",
    "transformer": "Step, transformer",
    "mobilenet": "Step, MobileNet",
    "resnet": "Step, ResNet",
    "unet": "Step, U-Net",
    "mobilenet_eval": "MobileNetV2, one image",
    "resnet18_eval": "ResNet-18, one image",
    "embedding_adam": "Step, embedding, Adam",
    "embedding_sgd": "Step, embedding, SGD",
    "physics": "Step, physics-informed",
    "maximum": "maximum(exp(x), log(y))",
    **{
        f"{op}_{suffix}": f"{op}, {layout}"
        for op in ("cumprod", "linear_scan")
        for suffix, layout in {"dim1": "down", "dim2": "across", "row": "one row"}.items()
    },
    "startup": "Start to first step",
}


def medians(case: dict) -> dict[str, float]:
    timed = (side for side in SIDES if side in case and case[side]["seconds"])
    return {side: statistics.median(case[side]["seconds"]) for side in timed}


def ratio(case: dict, mode: str) -> float:
    times = medians(case)
    return times[rival_of(mode, times)] / times[mode]


def table(cases: dict[str, dict], limits: list[float]) -> str:
    sides = [side for side in SIDES if any(side in medians(case) for case in cases.values())]
    heads = ["Work", *sides, "Eager ratio", "Compiled ratio", "Of limit", "MiB"]
    rows = [heads, ["---"] * len(heads)]
    for name, case in cases.items():
        times = medians(case)
        row = [name, *(duration(times[s]) if s in times else "none" for s in sides)]
        row += [f"{ratio(case, mode):.1f}" for mode in MODES]
        least_seconds = max(case["flops"] / limits[0], case["bytes"] / limits[1])
        row.append(f"{least_seconds / times['compiled']:.0%}" if least_seconds else "")
        grown = (case[s]["peak_bytes"] - case[s]["loaded_bytes"] for s in [*OURS, "torch"])
        rows.append([*row, " / ".join(str(size >> 20) for size in grown)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def draw(cases: dict[str, dict]) -> None:
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "luagrad"}
    figure, panels = pyplot.subplots(
        1, 2, sharey=True, figsize=(9, 0.33 * len(cases)), layout="constrained"
    )
    for panel, (mode, title) in zip(panels, MODES.items(), strict=True):
        ratios = [ratio(case, mode) for case in cases.values()]
        colours = ["#4477aa" if r >= 1 else "#ee7733" for r in ratios]
        panel.barh(list(cases), [r - 1 for r in ratios], left=1, color=colours)
        for name, found in zip(cases, ratios, strict=True):
            panel.text(1.1 * max(found, 1), name, f"{found:.1f}", va="center")
        panel.set(title=title, xscale="log", xlabel="times as fast", xlim=(0.7, 3 * max(ratios)))
        panel.xaxis.set_major_formatter("{x:g}")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(DOCS / "performance.svg", metadata=dict.fromkeys(["Date", "Creator"]))


def main(path: str) -> None:
    measured = json.loads(Path(path).read_text())
    cases = {title: measured["cases"][name] for name, title in WORK.items()}
    page = DOCS / "performance.md"
    old = re.compile(r"^\| Work \| eager .*\n(\|.*\n)*", re.MULTILINE)
    page.write_text(old.sub(table(cases, measured["limits"]), page.read_text(), count=1))
    draw(cases)


if __name__ == "__main__":
    main(*sys.argv[1:])
