"""cnn.lua with PyTorch's DistributedDataParallel, over Gloo on loopback."""

import os
import sys
import time
from collections.abc import Callable

import models
import torch

STEPS_A_TURN = 4
TURNS = "alone", "together", "apart"


def make_step(turn: str, rows: int) -> Callable[[], None]:
    model = models.cnn(side=28, channels=32, width=128)
    if turn == "together":
        # It then copies less, and like luagrad leaves buffers alone.
        model = torch.nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    x, y = torch.rand(rows, 1, 28, 28), torch.randint(10, (rows,))

    def step() -> None:
        optimizer.zero_grad()
        models.loss(model(x), y).backward()
        optimizer.step()
        if turn == "apart":
            torch.distributed.barrier()

    return step


def main(batch_size: int, rounds: int, meeting_file: str) -> None:
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    torch.distributed.init_process_group(
        "gloo", f"file://{meeting_file}", rank=rank, world_size=size
    )
    step_of = {t: make_step(t, batch_size if t == "alone" else batch_size // size) for t in TURNS}
    for number in range(rounds + 1):
        for turn in TURNS:
            torch.distributed.barrier()
            for i in range(STEPS_A_TURN if turn != "alone" or rank == 0 else 0):
                start = time.perf_counter()
                step_of[turn]()
                if number > 0 and i > 0 and rank == 0:
                    print("torch", turn, time.perf_counter() - start)
    torch.distributed.destroy_process_group()


main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
