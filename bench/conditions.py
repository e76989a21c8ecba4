"""How luagrad's time and memory change under other conditions than run.py's. It needs no peer."""

import argparse
import contextlib
import os
import statistics

from run import OURS, Case, Worker, choose_cases, duration

CORES = len(os.sched_getaffinity(0))
# Each is a number of processes, and their environment.
CONDITIONS = {
    "usual": (1, {}),
    "1 thread": (1, {"OMP_NUM_THREADS": "1"}),
    "10x size": (1, {"BENCH_SCALE": "10"}),
    f"{2 * CORES} processes": (2 * CORES, {}),
    "100 MB heap": (1, {"BENCH_HEAP": "100"}),
}


def measure(case: Case, side: str, options: argparse.Namespace) -> list[tuple[float, int]]:
    """For each condition, a step's seconds and the bytes that a process grew by."""
    with contextlib.ExitStack() as cleanup:
        groups = []
        for processes, settings in CONDITIONS.values():
            workers = []
            for _ in range(processes):
                workers.append(worker := Worker(case, side, options, **settings))
                cleanup.callback(worker.close)
                worker.read()
                loaded = worker.memory("VmRSS")
                worker.read(), worker.read()
                count = worker.steps_in(options.seconds)
            groups.append((workers, count, loaded, []))
        for _ in range(options.rounds):
            for workers, count, _, times in groups:
                for worker in workers:
                    worker.begin(count)
                times.append(max([worker.end(count) for worker in workers]))
        return [
            (statistics.median(times), workers[0].memory("VmHWM") - loaded)
            for workers, _, loaded, times in groups
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["mlp", "cumprod_row", "maximum", "cnn", "lstm", "transformer"]
    parser.add_argument("names", nargs="*", default=names)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1)
    parser.set_defaults(device="cpu", limit=120)
    options = parser.parse_args()
    print("A step's time, as a multiple of the usual one, and the MiB that the process grew by.")
    print(f"{'':22}" + "".join(f"{name:>18}" for name in CONDITIONS))
    for case in choose_cases(options.names).values():
        for side in OURS:
            results = measure(case, side, options)
            usual = results[0][0]
            times = [duration(usual)] + [f"{seconds / usual:.2f}x" for seconds, _ in results[1:]]
            cells = (
                f"{t:>12}{grown >> 20:6}" for t, (_, grown) in zip(times, results, strict=True)
            )
            print(f"{case.name:13}{side:9}" + "".join(cells), flush=True)


if __name__ == "__main__":
    main()
