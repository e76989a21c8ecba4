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


def measure(program: str, options: argparse.Namespace) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        launcher = ["mpirun", "-n", str(options.ranks), "--bind-to", "core", "--mca", "pml", "ob1"]
        launcher += ["--mca", "btl", "self,tcp" if options.tcp else "self,vader"]
        arguments = [str(options.batch), str(options.rounds), f"{folder}/meeting"]
        command = launcher + PROGRAMS[program] + arguments
        return subprocess.check_output(command, env=os.environ | SETTINGS, text=True).splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=128, help="rows a step, over all the ranks")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--programs", default="luagrad,torch")
    parser.add_argument("--tcp", action="store_true", help="as Gloo does, not shared memory")
    options = parser.parse_args()
    if options.batch % options.ranks:
        parser.error("the ranks must divide the batch")

    times = collections.defaultdict(lambda: collections.defaultdict(list))
    for program in options.programs.split(","):
        for side, turn, seconds in map(str.split, measure(program, options)):
            times[side][turn].append(1e3 * float(seconds))

    print(f"| Side | 1 rank, ms | {options.ranks} ranks, ms | Speed-up | With no gradients sent |")
    print("|---|---|---|---|---|")
    for side, turns in times.items():
        one, many, apart = (statistics.median(turns[t]) for t in ("alone", "together", "apart"))
        print(f"| {side} | {one:.1f} | {many:.1f} | {one / many:.2f} | {one / apart:.2f} |")


main()
