from collections.abc import Callable

import data
import models
import torch
from cases.gpu import sizes
from torch import nn
from torch.nn import functional
from with_torch import Step, initialise, tensor, training


def mixed_step(model: nn.Module, scores_of: Callable, *batch: torch.Tensor) -> Step:
    def loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        with torch.autocast(x.device.type, torch.bfloat16):
            return models.loss(scores_of(x), y)

    return training(loss, torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True), *batch)


def gpt2() -> Step:
    batch, length, tokens, width, layers, heads = sizes.GPT2
    model = models.Transformer(tokens, width, layers, heads, length)
    model.head = model.head[0]
    text = map(tensor, data.text("", batch, length, tokens))
    return mixed_step(
        initialise(model), lambda x: functional.linear(model(x), model.embedding.weight), *text
    )


def normed(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = normed(inputs, outputs, 3, outputs // inputs)
        self.second = normed(outputs, outputs, 3, 1)
        self.shortcut = normed(inputs, outputs, 1, 2) if outputs > inputs else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def resnet18() -> Step:
    width = sizes.RESNET[2]
    layers = [normed(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for block in range(8):
        outputs = 2 * width if block in (2, 4, 6) else width
        layers.append(Residual(width, outputs))
        width = outputs
    model = initialise(nn.Sequential(nn.Sequential(*layers), nn.Linear(width, 1000)))
    model.to(memory_format=torch.channels_last)
    images, labels = map(tensor, sizes.images())
    images = images.to(memory_format=torch.channels_last)
    return mixed_step(model, lambda x: model[1](model[0](x).mean((2, 3))), images, labels)


CASES = {"gpt2": gpt2, "resnet18": resnet18}
