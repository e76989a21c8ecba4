"""lg.data.read_csv beside numpy.loadtxt, on files of 50 MB. It fails past twice the time."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BYTES = int(float(sys.argv[1]) * 1e6) if len(sys.argv) > 1 else 50_000_000
ROUNDS = 5
LIMIT = 2
# Each is a number of columns, the largest value, and the format.
TABLES = {
    "6 decimals": (10, 100, "%.6f"),
    "2 columns": (2, 1, "%.4f"),
    "savetxt's 19 digits": (10, 1, "%.18e"),
    "pixels": (785, 256, "%d"),
}
READER = """
local ffi, read_csv = require("ffi"), require("luagrad").data.read_csv
ffi.cdef("int clock_gettime(int clock, long *time);")
local function now()
  local time = ffi.new("long[2]")
  ffi.C.clock_gettime(1, time)
  return tonumber(time[0]) + tonumber(time[1]) / 1e9
end
local start = now()
local columns, names = read_csv(os.getenv("TABLE"))
print(now() - start, ("%.17g"):format(columns[names[#names]]:sum():item()))
"""


def write(path: Path, columns: int, largest: int, form: str) -> None:
    rows = max(BYTES // (columns * (len(form % (largest / 2)) + 1)), 2)
    values = np.random.default_rng(1).random((rows, columns)) * largest
    np.savetxt(
        path, values, form, ",", header=",".join(f"c{i}" for i in range(columns)), comments=""
    )


def measure(path: Path) -> tuple[float, float]:
    """Our seconds, and NumPy's."""
    command = [os.environ.get("LUA", "luajit"), "-e", READER]
    ours, total = map(
        float, subprocess.check_output(command, env=os.environ | {"TABLE": str(path)}).split()
    )
    start = time.perf_counter()
    values = np.loadtxt(path, delimiter=",", skiprows=1)
    theirs = time.perf_counter() - start
    np.testing.assert_allclose(total, values[:, -1].sum(), rtol=1e-12)
    return ours, theirs


def main() -> None:
    ratios = []
    print(f"{'Table':22}{'MB':>5}{'read_csv':>11}{'loadtxt':>11}{'Times as long':>15}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        for name, table in TABLES.items():
            write(path, *table)
            ours, theirs = np.median([measure(path) for _ in range(ROUNDS)], axis=0)
            ratios.append(ours / theirs)
            megabytes = path.stat().st_size / 1e6
            print(f"{name:22}{megabytes:5.0f}{ours:9.3f} s{theirs:9.3f} s{ratios[-1]:15.2f}")
    sys.exit(int(max(ratios) > LIMIT))


if __name__ == "__main__":
    main()
