"""cnn.lua with PyTorch's DistributedDataParallel, over Gloo on loopback."""

import os
import statistics
import sys
import time

import models
import torch

WARM_UP = 3


def main(batch_size: int, count: int, meeting_file: str) -> None:
    rank, size = (int(os.environ[f"OMPI_COMM_WORLD_{name}"]) for name in ("RANK", "SIZE"))
    model = models.cnn(side=28, channels=32, width=128)
    if size > 1:
        torch.distributed.init_process_group(
            "gloo", f"file://{meeting_file}", rank=rank, world_size=size
        )
        # Its fastest settings, and like luagrad it then leaves buffers alone.
        model = torch.nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    x, y = torch.rand(batch_size // size, 1, 28, 28), torch.randint(10, (batch_size // size,))
    times = []
    for _ in range(WARM_UP + count):
        start = time.perf_counter()
        optimizer.zero_grad()
        models.loss(model(x), y).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    if rank == 0:
        print("torch", statistics.median(times[WARM_UP:]))
    if size > 1:
        torch.distributed.destroy_process_group()


main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
