"""What the PyTorch cases share."""

from collections.abc import Callable, Sequence

import data
import numpy as np
import torch

Step = Callable[[], Sequence[torch.Tensor]]
device = "cpu"
compiled = False


def start(mode: str, device_name: str) -> None:
    global device, compiled
    device, compiled = device_name, mode == "torch.compile"
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True


def finish(results: Sequence[torch.Tensor]) -> None:
    if device != "cpu":
        torch.cuda.synchronize()


def to_numpy(x: torch.Tensor) -> np.ndarray:
    return x.detach().cpu().numpy()


def compile(f: Callable) -> Callable:
    mode = None if device == "cpu" else "reduce-overhead"
    return torch.compile(f, mode=mode, dynamic=False) if compiled else f


def tensor(values: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(values).to(device)


def initialise(model: torch.nn.Module) -> torch.nn.Module:
    for name, parameter in model.named_parameters():
        parameter.data.copy_(torch.from_numpy(data.parameter(name, tuple(parameter.shape))))
    return model.to(device)


def with_gradients(f: Callable, seed: np.ndarray, *inputs: np.ndarray) -> Step:
    """A step that gives f's value and its gradient by each input."""
    f, seed_tensor = compile(f), tensor(seed)
    variables = [tensor(x).requires_grad_() for x in inputs]

    def step() -> Sequence[torch.Tensor]:
        value = f(*variables)
        return value, *torch.autograd.grad(value, variables, seed_tensor)

    return step


def training(loss_of: Callable, optimizer: torch.optim.Optimizer, *batch: torch.Tensor) -> Step:
    loss_of = compile(loss_of)

    def step() -> Sequence[torch.Tensor]:
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return (loss,)

    return step
