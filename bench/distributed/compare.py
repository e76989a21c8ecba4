"""Times a training step of the CNN on one single-threaded rank and on several, beside PyTorch."""

import argparse
import collections
import os
import statistics
import subprocess
import sys
import tempfile

SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": "bench",
    "PYTHONWARNINGS": "ignore::FutureWarning",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}
PROGRAMS = {
    "luagrad": [os.environ.get("LUA", "luajit"), "bench/distributed/cnn.lua"],
    "torch": [sys.executable, "bench/distributed/cnn.py"],
}


def measure(program: str, ranks: int, options: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        launcher = ["mpirun", "-n", str(ranks), "--bind-to", "core", "--mca", "pml", "ob1"]
        launcher += ["--mca", "btl", "self,tcp" if options.tcp else "self,vader"]
        arguments = [str(options.batch), str(options.steps), f"{folder}/meeting"]
        output = subprocess.check_output(
            launcher + PROGRAMS[program] + arguments, env=os.environ | SETTINGS, text=True
        )
    return {side: float(seconds) for side, seconds in map(str.split, output.splitlines())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=128, help="rows a step, over all the ranks")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--programs", default="luagrad,torch")
    parser.add_argument("--tcp", action="store_true", help="as Gloo does, not shared memory")
    options = parser.parse_args()
    if options.batch % options.ranks:
        parser.error("the ranks must divide the batch")

    times = collections.defaultdict(lambda: collections.defaultdict(list))
    for _ in range(options.rounds):
        for program in options.programs.split(","):
            for ranks in 1, options.ranks:
                for side, seconds in measure(program, ranks, options).items():
                    times[side][ranks].append(1e3 * seconds)

    print(f"| Side | 1 rank, ms | {options.ranks} ranks, ms | Speed-up |\n|---|---|---|---|")
    for side, by_ranks in times.items():
        one, many = (statistics.median(by_ranks[ranks]) for ranks in (1, options.ranks))
        print(f"| {side} | {one:.1f} | {many:.1f} | {one / many:.2f} |")


main()
