"""Writes the HDF5 files that files_spec.lua and the fuzzing read."""

from pathlib import Path

import h5py
import numpy as np

values = np.arange(12).reshape(4, 3)
with h5py.File(Path(__file__).with_name("arrays.h5"), "w", libver=("v110", "v110")) as file:
    file.create_dataset(
        "train/x", data=values / 4, chunks=(2, 3), compression="gzip", fletcher32=True
    )
    file["train/y"] = np.array([2, 0, 1, 300], ">i2")
    file["flags"] = values % 2 == 0
    file["half"] = np.float16(1.5)
    file["large"] = np.array([2**63], "u8")
    file["words"] = np.array([b"ab"])
    file.create_dataset("unwritten", (10**6, 10**6), "f4", chunks=(1, 10**4))

# h5py's default format has no checksums.
with h5py.File(Path(__file__).with_name("unchecked.h5"), "w") as file:
    file["flags"] = values % 2 == 0
    wide = file.create_dataset("wide", (9, 2**22), "u1", chunks=(1, 2**22), compression="gzip")
    wide[0, 0], wide[8, -1] = 1, 2
