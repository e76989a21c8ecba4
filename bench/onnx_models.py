"""Times published ONNX models, compiled by luagrad and in ONNX Runtime, in alternating rounds.

A case is MODEL-STYLE[:BATCH[:LENGTH]], with the names in spec/models/onnx_exports.py.
"""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnxruntime
from safetensors.numpy import save_file

BENCH = Path(__file__).resolve().parent
EXPORTS = BENCH.parent / "spec" / "models"
sys.path.append(str(EXPORTS))
exports = importlib.import_module("onnx_exports")

CASES = ["minilm-model", "minilm-model:1:16", "minilm-model:16:64", "gpt2-pieces:1:16"]
CASES += [f"{name}-{style}" for name in exports.MODELS for style in exports.STYLES]
ROUNDS, ROUND_SECONDS = int(os.environ.get("ROUNDS", "7")), 0.3
# Long enough for the other side's threads to stop spinning.
PAUSE = 0.1


def compare(case: str, folder: Path) -> tuple[float, float]:
    """The median seconds of a call, for us and for ONNX Runtime."""
    model, *sizes = case.split(":")
    name, style = model.split("-")
    path = exports.path_of(name, style)
    inputs = exports.inputs_of(name, *map(int, sizes))
    save_file(inputs, folder / "inputs.safetensors")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(path, options)

    def call() -> float:
        started = time.perf_counter()
        session.run(None, inputs)
        return time.perf_counter() - started

    count = max(2, round(ROUND_SECONDS / min(call(), call())))
    lua = [os.environ.get("LUA", "luajit"), BENCH / "onnx_models.lua", path, folder]
    ours, theirs = [], []
    with subprocess.Popen(lua, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        for _ in range(ROUNDS):
            time.sleep(PAUSE)
            print(count, file=worker.stdin, flush=True)
            ours += map(float, worker.stdout.readline().split())
            time.sleep(PAUSE)
            theirs += [call() for _ in range(count)]
    return statistics.median(ours), statistics.median(theirs)


if __name__ == "__main__":
    print("| Case | luagrad | ONNX Runtime | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for each in sys.argv[1:] or CASES:
            own, peer = compare(each, Path(scratch))
            print(
                f"| {each} | {own * 1e3:.1f} ms | {peer * 1e3:.1f} ms | {peer / own:.2f} |",
                flush=True,
            )
