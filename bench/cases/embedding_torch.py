from functools import partial

import data
import torch
from torch import nn
from torch.nn import functional
from with_torch import Step, initialise, tensor, training


def embedding(optimizer: type[torch.optim.Optimizer]) -> Step:
    model = initialise(nn.Sequential(nn.Embedding(100_000, 64), nn.Linear(64, 10)))

    def loss(ids: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(model[1](model[0](ids).mean(1)), y)

    batch = data.labels("x", (256, 20), 100_000), data.labels("y", (256,), 10)
    return training(loss, optimizer(model.parameters(), lr=1e-2, fused=True), *map(tensor, batch))


CASES = {
    "embedding_adam": partial(embedding, torch.optim.Adam),
    "embedding_sgd": partial(embedding, torch.optim.SGD),
}
