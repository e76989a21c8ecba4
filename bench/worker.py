"""Runs one case of a peer for run.py, which describes the exchange."""

import importlib
import sys

import numpy as np


def main(file: str, name: str, mode: str, device: str) -> None:
    library = mode.partition(".")[0]
    try:
        peer = importlib.import_module(f"with_{library}")
        make = importlib.import_module(f"cases.{file}_{library}").CASES[name]
    except (ModuleNotFoundError, KeyError) as missing:
        sys.exit(f"absent: {missing}")
    peer.start(mode, device)
    print("loaded", flush=True)

    step, sizes = make(), []
    for call in range(3):
        results = step()
        peer.finish(results)
        if call == 0:
            print("stepped", flush=True)
        sizes += [np.abs(peer.to_numpy(x)).mean(dtype=np.float64) for x in results]
    del results
    print(*sizes, flush=True)

    for line in sys.stdin:
        count = int(line)
        print(peer.seconds_of(step, count) if count else peer.device_peak(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
