"""What the PyTorch cases share."""

import time
from collections.abc import Callable, Sequence

import data
import numpy as np
import torch

Step = Callable[[], Sequence[torch.Tensor]]
device = "cpu"
compiled = graphed = False
layout = torch.channels_last  # of images


def start(mode: str, device_name: str) -> None:
    global device, compiled, graphed, layout
    device, compiled, graphed = device_name, mode == "torch.compile", mode == "torch.graph"
    if mode == "torch.nchw":
        layout = torch.contiguous_format
    if graphed:
        # The default stream cannot be captured.
        torch.cuda.set_stream(torch.cuda.Stream())
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True


def finish(results: Sequence[torch.Tensor]) -> None:
    if device != "cpu":
        torch.cuda.synchronize()


def seconds_of(step: Step, count: int) -> float:
    if device == "cpu":
        started = time.perf_counter()
        for _ in range(count):
            step()
        return time.perf_counter() - started
    first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    first.record()
    for _ in range(count):
        step()
    last.record()
    last.synchronize()
    return first.elapsed_time(last) / 1e3


def device_peak() -> int:
    return 0 if device == "cpu" else torch.cuda.max_memory_allocated()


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


def as_graph(step: Step) -> Step:
    """The whole step as one CUDA graph, after two plain ones to warm up."""
    graph, results, calls = torch.cuda.CUDAGraph(), (), 0

    def replay() -> Sequence[torch.Tensor]:
        nonlocal results, calls
        calls += 1
        if calls <= 2:
            return step()
        if calls == 3:
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                results = step()
        graph.replay()
        return results

    return replay


def training(loss_of: Callable, optimizer: torch.optim.Optimizer, *batch: torch.Tensor) -> Step:
    loss_of = compile(loss_of)

    def step() -> Sequence[torch.Tensor]:
        optimizer.zero_grad()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.step()
        return (loss,)

    if not graphed:
        return step
    for group in optimizer.param_groups:
        group["capturable"] = True
    return as_graph(step)
