import data
import torch
from torch import nn
from torch.nn import functional
from with_torch import Step, initialise, tensor, training


def tiny() -> Step:
    layers = nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)
    model = initialise(nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, fused=True)
    batch = tensor(data.uniform("x", (32, 2), -1, 1)), tensor(data.uniform("y", (32, 1), -1, 1))
    return training(lambda x, y: functional.mse_loss(model(x), y), optimizer, *batch)


def mlp() -> Step:
    model = initialise(nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)
    batch = tensor(data.uniform("x", (128, 784), 0, 1)), tensor(data.labels("y", (128,), 10))
    return training(lambda x, y: functional.cross_entropy(model(x), y), optimizer, *batch)


CASES = {"tiny": tiny, "mlp": mlp}
