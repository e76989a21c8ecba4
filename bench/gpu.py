"""Times luagrad and its peers on a GPU, with the workers of run.py, and prints one table.

Compiling takes far longer than timing, so sides start together, as many as the cores and the card's
memory allow. Each is timed alone, by device events, while the others are frozen. JAX has no events,
so the host's clock times it.
"""

import argparse
import contextlib
import fnmatch
import math
import os
import signal
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from run import BENCH, LUA, OURS, PEERS, TOLERANCE, Case, Worker, WorkerError, duration, output_of

GRAPHED = "torch.graph"
# Generous figures for the GiB that a side holds.
ROOM, USUAL_ROOM = {"gpt2": 30, "resnet18": 14}, 4
BFLOAT16_TOLERANCE = 2e-2
BANDWIDTH_TARGET = 0.8


@dataclass
class Job:
    case: Case
    side: str
    seconds: float = 0
    peak_bytes: int = 0
    sizes: list[float] = field(default_factory=list)
    problem: str = ""


class Card:
    """Shares out the GPU's memory, and its time."""

    def __init__(self, gibibytes: float) -> None:
        self.whole = self.free = gibibytes
        self.freed, self.timing = threading.Condition(), threading.Lock()
        self.workers: list[Worker] = []

    @contextlib.contextmanager
    def room(self, gibibytes: float) -> Iterator[None]:
        gibibytes = min(gibibytes, self.whole)
        with self.freed:
            self.freed.wait_for(lambda: self.free >= gibibytes)
            self.free -= gibibytes
        try:
            yield
        finally:
            with self.freed:
                self.free += gibibytes
                self.freed.notify_all()

    @contextlib.contextmanager
    def started(self, job: Job, options: argparse.Namespace) -> Iterator[Worker]:
        with self.timing:
            worker = Worker(job.case, job.side, options)
            self.workers.append(worker)
        try:
            yield worker
        finally:
            with self.timing:
                self.workers.remove(worker)
            worker.close()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self.timing:
            for worker in self.workers:
                worker.signal(signal.SIGSTOP)
            try:
                yield
            finally:
                for worker in self.workers:
                    worker.signal(signal.SIGCONT)


def measure(job: Job, card: Card, options: argparse.Namespace) -> None:
    with card.room(ROOM.get(job.case.name, USUAL_ROOM)):
        if time.monotonic() > options.deadline:
            job.problem = "no time was left"
            return
        with card.started(job, options) as worker:
            try:
                for _ in "loaded", "stepped", "sizes":
                    worker.limit = max(1, options.deadline - time.monotonic())
                    line = worker.read()
                job.sizes, worker.limit = [float(word) for word in line.split()], 20
                with card.alone():
                    worker.time(3)
                    count = worker.steps_in(options.seconds)
                    job.seconds = statistics.median(
                        worker.time(count) for _ in range(options.rounds)
                    )
                    job.peak_bytes = worker.device_peak()
            except WorkerError as problem:
                job.problem = str(problem)
    print(job.case.name, job.side, job.problem or duration(job.seconds), flush=True)


def compare(jobs: dict[str, Job]) -> None:
    """Sets aside a side whose results are not eager PyTorch's, or else the first side's."""
    timed = [job for job in jobs.values() if job.seconds]
    for job in timed:
        expected = next((j for j in timed if j.side == "torch"), timed[0]).sizes
        tolerance = BFLOAT16_TOLERANCE if job.case.name in ROOM else TOLERANCE
        pairs = zip(job.sizes, expected, strict=True)
        if not all(math.isclose(a, b, rel_tol=tolerance) for a, b in pairs):
            job.problem = f"failed: gives {job.sizes}, and not {expected}"


def judged(ratio: float, target: float, text: str) -> str:
    return text + " MISSED" * (ratio < target)


def verdicts(case: Case, seconds: dict[str, float], bandwidth: float) -> list[str]:
    found = []
    if case.bytes and bandwidth and "compiled" in seconds:
        share = case.bytes / seconds["compiled"] / bandwidth
        found.append(judged(share, BANDWIDTH_TARGET, f"{share:.0%} of copy"))
    peers = [side for side in seconds if side not in OURS]
    rival = {"mlp": GRAPHED, "gpt2": "torch.compile"}.get(
        case.name, min(peers, key=seconds.get, default="")
    )
    for side, other, target in (
        ("eager", "torch", case.eager_target),
        ("compiled", rival, case.compiled_target),
    ):
        if side in seconds and other in seconds:
            ratio = seconds[other] / seconds[side]
            found.append(judged(ratio, target, f"{side} {ratio:.2f}x {other}"))
    return found


def report(table: dict[str, dict[str, Job]], sides: list[str]) -> None:
    copies = [job for job in table.get("copy", {}).values() if not job.problem]
    bandwidth = max((job.case.bytes / job.seconds for job in copies), default=0)
    print(f"\nThe fastest copy moves {bandwidth / 1e9:.0f} GB/s." if bandwidth else "")
    print(f"{'':17}" + "".join(f"{side:>14}" for side in sides))
    for name, jobs in table.items():
        seconds = {side: job.seconds for side, job in jobs.items() if not job.problem}
        cells = "".join(f"{duration(seconds[s]) if s in seconds else '-':>14}" for s in sides)
        case = next(iter(jobs.values())).case
        print(f"{name:17}{cells}  {', '.join(verdicts(case, seconds, bandwidth))}")
        if name in ROOM:
            peaks = (f"{jobs[s].peak_bytes / 2**30:.1f}" if s in seconds else "-" for s in sides)
            print(f"{'  peak GiB':17}" + "".join(f"{peak:>14}" for peak in peaks))


def find_cases(patterns: list[str]) -> list[Case]:
    cases = []
    for file in "gpu.bandwidth", "gpu.training":
        for line in output_of(LUA, BENCH / "worker.lua", file).splitlines():
            name, *numbers = line.split()
            cases.append(Case(file, name, *map(float, numbers)))
    cases.append(Case("mlp", "mlp", 3, 1.2))
    return [case for case in cases if any(fnmatch.fnmatch(case.name, p) for p in patterns)]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="cases, such as gpt2 or 'cumprod*'")
    add("--sides", type=lambda text: text.split(","), default=[*OURS, *PEERS, GRAPHED])
    add("--device", default="cuda")
    add("--gibibytes", type=float, help="of the card; nvidia-smi is asked unless given")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=0.03, help="of one round")
    add("--limit", type=float, default=420, help="seconds after which no more is timed")
    options = parser.parse_args()
    options.deadline = time.monotonic() + options.limit
    return options


def main() -> None:
    options = parse_options()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")
    if not options.gibibytes:
        query = "--query-gpu=name,driver_version,memory.total", "--format=csv,noheader"
        print(description := output_of("nvidia-smi", *query).splitlines()[0])
        options.gibibytes = float(description.split()[-2]) / 1024
    table = {
        case.name: {
            side: Job(case, side) for side in options.sides if side != GRAPHED or case.name == "mlp"
        }
        for case in find_cases(options.names)
    }
    jobs = [job for row in table.values() for job in row.values()]
    if not jobs:
        sys.exit(f"no case is named {' or '.join(options.names)}")
    # Ours come first, in case time runs out, but for the peer that compiles longest.
    jobs.sort(
        key=lambda job: (
            job.case.name not in ROOM or job.side != "torch.compile",
            job.side not in OURS,
            job.side != "torch",
        )
    )
    card = Card(options.gibibytes)
    with ThreadPoolExecutor(max(2, len(os.sched_getaffinity(0)) * 2 // 3)) as pool:
        try:
            list(pool.map(lambda job: measure(job, card, options), jobs))
        finally:
            options.deadline = 0
            for worker in list(card.workers):
                worker.signal(signal.SIGKILL)
    for row in table.values():
        compare(row)
    for job in jobs:
        if job.problem.startswith("failed"):
            print(f"{job.case.name}, {job.side}: {job.problem}")
    report(table, options.sides)
    sys.exit(any(job.problem for job in jobs if job.side in OURS))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    main()
