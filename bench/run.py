"""Times luagrad and its peers on the same work, in alternating rounds.

Each side of a case is a process. It prints "loaded" after its imports, "stepped" after one step,
and then the mean size of each result of its first three steps, which must agree between sides.
After that it reads a count, runs that many steps, and prints the seconds that they took,
collection pauses included; for a count of 0, the most bytes that it has held on its GPU.
A side is frozen while another runs.
"""

import argparse
import contextlib
import fnmatch
import json
import math
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

BENCH = Path(__file__).resolve().parent
LUA = os.environ.get("LUA", "luajit")
OURS, PEERS = ["eager", "compiled"], ["torch", "torch.compile", "jax.jit"]
# More peers, each for the cases whose "file/name" matches.
SPECIALISTS = {"torch.nchw": "vision/*", "onnxruntime": "vision/*_eval", "llama.cpp": "llama/*"}
SIDES = [*OURS, *PEERS, *SPECIALISTS]
PEER_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "JAX_COMPILATION_CACHE_DIR": str(BENCH.parent / "build" / "jax-cache"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}
TOLERANCE = 1e-3


@dataclass
class Case:
    file: str
    name: str
    eager_target: float = 0
    compiled_target: float = 0
    flops: float = 0
    bytes: float = 0
    tolerance: float = 0  # if it is not TOLERANCE


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    loaded_bytes: int = 0
    difference: float = 0  # of its results from the first side's
    problem: str = ""


class WorkerError(Exception):
    pass


class Worker:
    def __init__(self, case: Case, side: str, options: argparse.Namespace, **settings: str) -> None:
        ours = side in OURS
        program = [LUA, BENCH / "worker.lua"] if ours else [sys.executable, BENCH / "worker.py"]
        self.limit = options.limit
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            [*program, case.file, case.name, side, options.device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.errors,
            bufsize=0,
            cwd=BENCH.parent,
            env=os.environ | (settings if ours else PEER_ENVIRONMENT),
            preexec_fn=os.setpgrp,
        )

    def read(self) -> str:
        if not select.select([self.process.stdout], [], [], self.limit)[0]:
            raise WorkerError(f"not ready in {self.limit:g} s")
        if line := self.process.stdout.readline():
            return line.decode()
        self.errors.seek(0)
        lines = self.errors.read().partition("stack traceback:")[0].strip().splitlines()
        last = lines[-1] if lines else f"exit status {self.process.wait()}"
        raise WorkerError(last if last.startswith("absent") else f"failed: {last}")

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def begin(self, count: int) -> None:
        self.signal(signal.SIGCONT)
        self.process.stdin.write(b"%d\n" % count)

    def end(self, count: int) -> float:
        """Seconds a step."""
        seconds = float(self.read())
        self.signal(signal.SIGSTOP)
        return seconds / count

    def time(self, count: int) -> float:
        self.begin(count)
        return self.end(count)

    def steps_in(self, seconds: float) -> int:
        count = 1
        while (each := self.time(count)) * count < seconds / 4:
            count *= 4
        return math.ceil(seconds / each)

    def device_peak(self) -> int:
        self.signal(signal.SIGCONT)
        self.process.stdin.write(b"0\n")
        return int(float(self.read()))

    def memory(self, name: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{name}:")[2].partition("kB")[0] or 0) * 1024

    def close(self) -> None:
        self.signal(signal.SIGKILL)
        self.process.wait()
        self.errors.close()


def difference(a: list[float], b: list[float]) -> float:
    if len(a) != len(b) or not math.isfinite(sum(a + b)):
        return math.inf
    return max(abs(x - y) / (max(abs(x), abs(y)) or 1) for x, y in zip(a, b, strict=True))


def blank_results(case: Case, sides: list[str]) -> dict[str, Result]:
    path = f"{case.file}/{case.name}"
    return {side: Result() for side in sides if fnmatch.fnmatch(path, SPECIALISTS.get(side, "*"))}


def measure_steps(case: Case, options: argparse.Namespace) -> dict[str, Result]:
    results = blank_results(case, options.sides)
    running, expected = {}, None
    with contextlib.ExitStack() as cleanup:
        for side, result in results.items():
            worker = Worker(case, side, options)
            cleanup.callback(worker.close)
            try:
                worker.read()
                result.loaded_bytes = worker.memory("VmRSS")
                worker.read()
                sizes = [float(word) for word in worker.read().split()]
                expected = expected or sizes
                result.difference = difference(sizes, expected)
                running[side] = worker, worker.steps_in(options.seconds)
            except WorkerError as problem:
                result.problem = str(problem)
                worker.signal(signal.SIGKILL)
        for _ in range(options.rounds):
            for side, (worker, count) in running.items():
                results[side].seconds.append(worker.time(count))
                results[side].peak_bytes = worker.memory("VmHWM")
    return results


def measure_startup(case: Case, options: argparse.Namespace) -> dict[str, Result]:
    """From process start to the end of the first step. An untimed round warms the caches."""
    results = blank_results(case, options.sides)
    for warm in [False] + [True] * min(options.rounds, 3):
        for side, result in results.items():
            if result.problem:
                continue
            started = time.perf_counter()
            with contextlib.closing(Worker(case, side, options)) as worker:
                try:
                    worker.read()
                    worker.read()
                    result.seconds += [time.perf_counter() - started] * warm
                    result.peak_bytes = worker.memory("VmHWM")
                except WorkerError as problem:
                    result.problem = str(problem)
    return results


def duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.3g} {unit}"


def rival_of(side: str, medians: dict[str, float]) -> str | None:
    """For eager, eager PyTorch in its better layout. For compiled, the fastest peer."""
    peers = ["torch", "torch.nchw"] if side == "eager" else [*PEERS, *SPECIALISTS]
    return min((peer for peer in peers if peer in medians), key=medians.get, default=None)


def report(case: Case, results: dict[str, Result], limits: list[float]) -> None:
    medians = {side: statistics.median(r.seconds) for side, r in results.items() if r.seconds}
    targets = {"eager": case.eager_target, "compiled": case.compiled_target}
    for side, result in results.items():
        line = f"{case.name:18}{side:15}"
        if side not in medians:
            print(line + result.problem)
            continue
        median = medians[side]
        spread = (max(result.seconds) - min(result.seconds)) / median
        peak, grown = result.peak_bytes >> 20, (result.peak_bytes - result.loaded_bytes) >> 20
        line += f"{duration(median):>9}{spread:8.0%}{peak:7}{grown:7}"
        shares = [(0.0, "")]
        if limits:
            shares = [(case.flops / limits[0], "FMA"), (case.bytes / limits[1], "memory")]
        floor, kind = max(shares)
        line += f"{floor / median:7.0%} {kind:8}" if floor else " " * 16
        if side in OURS and (rival := rival_of(side, medians)):
            ratio, target = medians[rival] / median, targets[side]
            line += f"{ratio:.2f}x {rival}"
            line += f" (target {target:g}{', MISSED' * (ratio < target)})" if target else ""
        if result.difference > (case.tolerance or TOLERANCE):
            line += f" results differ by {result.difference:.2%}"
        print(line.rstrip(), flush=True)


def is_sound(results: dict[str, Result], tolerance: float) -> bool:
    """Our sides ran and agree, and so does some peer. Another peer may round worse."""
    ours = [r for side, r in results.items() if side in OURS]
    peers = [r.difference for side, r in results.items() if side not in OURS and r.seconds]
    agreeing = all(r.seconds and r.difference <= tolerance for r in ours)
    return agreeing and min(peers, default=0) <= tolerance


def output_of(*command: str | Path) -> str:
    return subprocess.run(
        command, cwd=BENCH.parent, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def find_cases() -> list[Case]:
    cases = []
    for path in sorted(BENCH.glob("cases/*.lua")):
        for line in output_of(LUA, BENCH / "worker.lua", path.stem).splitlines():
            name, *numbers = line.split()
            cases.append(Case(path.stem, name, *map(float, numbers)))
    return [*cases, Case("mlp", "startup", 30, 10)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="cases or their files, such as mlp or 'cumprod*'")
    add("--sides", type=lambda text: text.split(","), help=f"some of {','.join(SIDES)}")
    add("--ours", action="store_const", const=OURS, dest="sides", help="run no peer")
    add("--device", default="cpu")
    add("--rounds", type=int, default=7)
    add("--seconds", type=float, default=0.4, help="of one side's round")
    add("--limit", type=float, default=180, help="seconds that a side may take to compile")
    add("--limits", type=Path, help="the program that measures this CPU's limits")
    add("--json", type=Path, help="write every measurement here")
    options = parser.parse_args()
    options.sides = options.sides or SIDES
    if unknown := set(options.sides) - set(SIDES):
        parser.error(f"unknown side {unknown.pop()}")
    return options


def choose_cases(patterns: list[str]) -> dict[str, Case]:
    cases, chosen = find_cases(), {}
    for pattern in patterns:
        matches = [case for case in cases if fnmatch.fnmatch(case.name, pattern)]
        matches = matches or [case for case in cases if case.file == pattern]
        if not matches:
            sys.exit(f"no case {pattern}; there are {' '.join(case.name for case in cases)}")
        chosen |= {case.name: case for case in matches}
    return chosen


def main() -> None:
    options, limits = parse_options(), []
    chosen = choose_cases(options.names)
    if options.limits and options.device == "cpu":
        limits = [float(word) for word in output_of(options.limits).split()]
        print(f"This machine: {limits[0] / 1e9:.0f} GFLOP/s, {limits[1] / 1e9:.1f} GB/s")
    print("Memory is the process's peak in MiB, and its growth since the imports.")
    print(f"{'case':18}{'side':18}median  spread   peak  grown  share of limit  times as fast as")
    measured, failed = {}, False
    for name, case in chosen.items():
        if name == "startup":
            results = measure_startup(Case("mlp", "mlp"), options)
        else:
            results = measure_steps(case, options)
        report(case, results, limits)
        measured[name] = asdict(case) | {side: asdict(r) for side, r in results.items()}
        failed |= not is_sound(results, case.tolerance or TOLERANCE)
    if options.json:
        options.json.write_text(json.dumps({"limits": limits, "cases": measured}, indent=1))
    sys.exit(failed)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    main()
