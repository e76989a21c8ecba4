"""Puts the measurements of `run.py --json` into docs/performance.md, and draws its chart."""

import functools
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
LOOPS = {
    "gru_small": "GRU cell, width 32, batch 1",
    "gru": "GRU cell, width 128, batch 32",
    "rk4_small": "RK4, one oscillator",
    "rk4": "RK4, 1,024 oscillators",
    "leapfrog_small": "Leapfrog, 10 coordinates",
    "leapfrog": "Leapfrog, 64 chains of 64",
}
LLAMA_WIDTHS = {"f32": "float32", "bf16": "bfloat16", "q8": "8-bit", "q4": "4-bit"}
LLAMA_STEPS = {"prompt": "Prompt", "token": "Next token", "late": "Token after 2,048"}

Table = list[list[str]]


def medians(case: dict) -> dict[str, float]:
    timed = (side for side in SIDES if side in case and case[side]["seconds"])
    return {side: statistics.median(case[side]["seconds"]) for side in timed}


def ratio(case: dict, mode: str) -> float:
    times = medians(case)
    return times[rival_of(mode, times)] / times[mode]


def main_table(cases: dict[str, dict], limits: list[float]) -> Table:
    sides = [side for side in SIDES if any(side in medians(case) for case in cases.values())]
    rows = [["Work", *sides, "Eager ratio", "Compiled ratio", "Of limit", "MiB"]]
    for name, case in cases.items():
        times = medians(case)
        row = [name, *(duration(times[s]) if s in times else "none" for s in sides)]
        row += [f"{ratio(case, mode):.1f}" for mode in MODES]
        least_seconds = max(case["flops"] / limits[0], case["bytes"] / limits[1])
        row.append(f"{least_seconds / times['compiled']:.0%}" if least_seconds else "")
        grown = (case[s]["peak_bytes"] - case[s]["loaded_bytes"] for s in [*OURS, "torch"])
        rows.append([*row, " / ".join(str(size >> 20) for size in grown)])
    return rows


def loops_table(cases: dict[str, dict]) -> Table:
    sides = [*OURS, "jax.jit"]
    rows = [["Step", *sides, "Compiled ratio"]]
    for name, title in LOOPS.items():
        times = [duration(medians(cases[name])[side]) for side in sides]
        rows.append([title, *times, f"{ratio(cases[name], 'compiled'):.1f}"])
    return rows


def llama_table(cases: dict[str, dict]) -> Table:
    def cell(case: dict) -> str:
        ours, theirs = (medians(case)[side] for side in ("compiled", "llama.cpp"))
        return f"{duration(ours)} / {duration(theirs)} / {theirs / ours:.2f}"

    rows = [["Weights", *LLAMA_STEPS.values()]]
    for width, title in LLAMA_WIDTHS.items():
        rows.append([title, *(cell(cases[f"llama_{width}_{step}"]) for step in LLAMA_STEPS)])
    return rows


def replace_table(page: str, table: Table) -> str:
    """Replaces the table that has the same first heading."""
    heads, *rows = table
    text = "".join(f"| {' | '.join(row)} |\n" for row in [heads, ["---"] * len(heads), *rows])
    return re.sub(rf"^\| {heads[0]} \|.*\n(\|.*\n)*", text, page, count=1, flags=re.MULTILINE)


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
    tables = [main_table(cases, measured["limits"])]
    tables += [loops_table(measured["cases"]), llama_table(measured["cases"])]
    page = DOCS / "performance.md"
    page.write_text(functools.reduce(replace_table, tables, page.read_text()))
    draw(cases)


if __name__ == "__main__":
    main(*sys.argv[1:])
