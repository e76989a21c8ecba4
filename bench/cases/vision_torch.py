from collections.abc import Callable
from functools import partial

import data
import torch
import vision
import with_torch
from torch.nn import functional
from with_torch import Step, initialise, tensor

MOBILENET_V2 = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1)]
MOBILENET_V2 += [(6, 160, 3, 2), (6, 320, 1, 1)]
SMALL_MOBILENET = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 2, 2), (6, 64, 2, 2)]
IMAGENET_MODELS = {
    "mobilenet_eval": partial(vision.mobilenet, MOBILENET_V2, 1280, 1000),
    "resnet18_eval": partial(vision.resnet, (64, 128, 256, 512), 2, 1000),
}


def prepare(model: torch.nn.Module, batch: int, side: int) -> tuple[torch.nn.Module, torch.Tensor]:
    images = tensor(data.uniform("x", (batch, 3, side, side), 0, 1))
    layout = with_torch.layout
    return initialise(model).to(memory_format=layout), images.to(memory_format=layout)


def train(model: torch.nn.Module, batch: int, side: int, classifies: bool = True) -> Step:
    model, images = prepare(model, batch, side)
    loss = functional.cross_entropy if classifies else functional.mse_loss
    target = tensor(data.labels("y", (batch,), 10)) if classifies else images
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, fused=True)
    return with_torch.training(lambda x, y: loss(model(x), y), optimizer, images, target)


def infer(build: Callable[[], torch.nn.Module]) -> Step:
    model, images = prepare(build().eval(), 1, 224)
    model = with_torch.compile(model)
    return torch.inference_mode()(lambda: (model(images),))


def export(name: str, path: str) -> None:
    """Writes the model for ONNX Runtime."""
    model = initialise(IMAGENET_MODELS[name]()).eval()
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, input_names=["x"], dynamo=False)


CASES = {
    "mobilenet": lambda: train(vision.mobilenet(SMALL_MOBILENET, 256, 10), 32, 64),
    "resnet": lambda: train(vision.resnet((16, 32, 64), 2, 10), 32, 32),
    "unet": lambda: train(vision.unet(16), 8, 64, classifies=False),
} | {name: partial(infer, build) for name, build in IMAGENET_MODELS.items()}
