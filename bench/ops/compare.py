"""Times each op in ops.txt at a million elements beside PyTorch, and prints the worst.

The sides take turns, a process each a round, and an op's time is its least mean of any round.
Python frees each result at once, and so writes the next into memory that is still cached. Ours are
timed twice: left to the collector, whose pauses count, and freed at once by lg.scope.
"""

import argparse
import math
import os
import re
import subprocess
import sys
from pathlib import Path

from run import BENCH, LUA, PEER_ENVIRONMENT, duration

HERE = Path(__file__).resolve().parent
LAYOUTS = ["contiguous", "transposed", "broadcast"]
LIMIT = 2
Timing = tuple[float, ...]


def read_ops(pattern: str) -> list[tuple[str, str]]:
    """Each op in each layout, as the lines that the two workers read."""
    ops = []
    for line in (HERE / "ops.txt").read_text().splitlines():
        ours, _, theirs = (part.strip() for part in line.partition("|"))
        if ours and not ours.startswith("#") and re.search(pattern, ours):
            theirs = theirs or ours.replace(":", ".")
            ops += [(f"{layout} {ours}", f"{layout} {theirs}") for layout in LAYOUTS]
    return ops


def time_all(program: list[str | Path], lines: list[str], seconds: float) -> list[Timing]:
    output = subprocess.run(
        [*program, str(seconds)],
        input="\n".join(lines) + "\n",
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        cwd=BENCH.parent,
        env=os.environ | (PEER_ENVIRONMENT if program[0] == sys.executable else {}),
    ).stdout
    return [tuple(map(float, line.split())) for line in output.splitlines()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression to pick ops")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.02, help="of one op in one round")
    parser.add_argument("--worst", type=int, default=10, help="how many to print")
    options = parser.parse_args()

    ops = read_ops(options.pattern)
    if not ops:
        sys.exit(f"no op matches {options.pattern}")
    our_lines, their_lines = map(list, zip(*ops, strict=True))
    our_rounds, their_rounds = [], []
    for _ in range(options.rounds):
        our_rounds.append(time_all([LUA, HERE / "worker.lua"], our_lines, options.seconds))
        peer = [sys.executable, HERE / "worker.py"]
        their_rounds.append(time_all(peer, their_lines, options.seconds))

    rows, differing = [], []
    for k, line in enumerate(our_lines):
        ours, our_size, _ = min(timings[k] for timings in our_rounds)
        freed = min(timings[k][2] for timings in our_rounds)
        theirs, their_size = min(timings[k] for timings in their_rounds)
        rows.append((ours / theirs, freed / theirs, line, ours, theirs))
        if not math.isclose(our_size, their_size, rel_tol=0.1 if "multinomial" in line else 2e-3):
            differing.append(f"{line} gives {our_size}, and not {their_size}")
    rows.sort(reverse=True)
    print(f"{'':58}{'luagrad':>10}{'PyTorch':>10}  times as long  freed at once")
    for ratio, freed, line, ours, theirs in rows[: options.worst]:
        print(f"{line:58}{duration(ours):>10}{duration(theirs):>10}{ratio:15.2f}{freed:15.2f}")
    for column, label in enumerate(["Left to the collector", "Freed at once"]):
        ratios = sorted(row[column] for row in rows)
        print(
            f"{label}: {sum(ratio > LIMIT for ratio in ratios)} of {len(rows)} take over {LIMIT}"
            f" times as long, the worst {ratios[-1]:.2f}, the median {ratios[len(rows) // 2]:.2f}."
        )
    sys.exit("\n".join(differing) or None)


if __name__ == "__main__":
    main()
