"""Writes PyTorch's files in spec/io/files/, in both of its formats."""

from pathlib import Path

import torch

FOLDER = Path(__file__).parent / "files"

grid = torch.arange(6.0).reshape(2, 3)
model = torch.nn.Linear(3, 2)
model.load_state_dict({"weight": grid, "bias": torch.tensor([-1.0, 1.0])})
checkpoint = {
    "model": model.bfloat16().state_dict(),
    "views": [grid, grid.T, grid[:, ::2], grid[1, 1], grid[0].expand(2, 3), grid[:0], grid],
    "eight": torch.tensor([-448, 2**-9]).to(torch.float8_e4m3fn),
    "parameter": torch.nn.Parameter(torch.ones(1)),
    "plain": {0: (1.5, None, True), "wide": [-(2**40), 2**64], "text": ["é", b"\xff"]},
}
torch.save(checkpoint, FOLDER / "zip.pt")
torch.save(checkpoint, FOLDER / "legacy.pt", _use_new_zipfile_serialization=False)
