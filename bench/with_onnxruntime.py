"""What the ONNX Runtime cases share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

Step = Callable[[], Sequence[np.ndarray]]
BENCH = Path(__file__).resolve().parent
to_numpy = np.asarray


def start(mode: str, device_name: str) -> None:
    if device_name != "cpu":
        sys.exit("absent: it is timed on the CPU alone")


def finish(results: Sequence[np.ndarray]) -> None:
    pass


def seconds_of(step: Step, count: int) -> float:
    started = time.perf_counter()
    for _ in range(count):
        step()
    return time.perf_counter() - started


def exported(file: str, name: str) -> onnxruntime.InferenceSession:
    """A PyTorch case's model. Another process exports it, to keep PyTorch out of this one."""
    path = BENCH.parent / "build" / f"{name}.onnx"
    sources = [BENCH / f"{file}.py", BENCH / "cases" / f"{file}_torch.py", BENCH / "data.py"]
    if not path.exists() or path.stat().st_mtime < max(s.stat().st_mtime for s in sources):
        code = f"import sys, cases.{file}_torch as cases; cases.export(*sys.argv[1:])"
        command = [sys.executable, "-c", code, name, path]
        subprocess.run(command, cwd=BENCH, stdout=sys.stderr, check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
