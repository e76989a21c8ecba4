"""The networks of vision.lua, in PyTorch."""

from collections.abc import Sequence

import torch
from torch import nn


def stage(
    before: int, after: int, size: int, stride: int, *activation: nn.Module, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), *activation)


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*layers), shortcut or nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x))


def classifier(layers: list[nn.Module], width: int, classes: int) -> nn.Module:
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)
    return nn.Sequential(nn.Sequential(*layers), *head)


def mobilenet(blocks: Sequence[Sequence[int]], last: int, classes: int) -> nn.Module:
    relu6 = nn.ReLU6(inplace=True)
    layers, width = [stage(3, 32, 3, 2, relu6)], 32
    for expansion, after, count, first_stride in blocks:
        for stride in [first_stride] + [1] * (count - 1):
            wide = width * expansion
            body = [stage(width, wide, 1, 1, relu6)] if expansion > 1 else []
            body += stage(wide, wide, 3, stride, relu6, groups=wide), stage(wide, after, 1, 1)
            layers.append((Residual if stride == 1 and width == after else nn.Sequential)(*body))
            width = after
    return classifier([*layers, stage(width, last, 1, 1, relu6)], last, classes)


def resnet(widths: Sequence[int], count: int, classes: int) -> nn.Module:
    relu, width = nn.ReLU(inplace=True), widths[0]
    layers = [stage(3, width, 3, 1, relu)]
    if classes > 100:
        layers = [stage(3, width, 7, 2, relu), nn.MaxPool2d(3, 2, 1)]
    for after in widths:
        for _ in range(count):
            stride = 1 if after == width else 2
            body = stage(width, after, 3, stride, relu), stage(after, after, 3, 1)
            shortcut = stage(width, after, 1, 2) if stride == 2 else None
            layers += Residual(*body, shortcut=shortcut), relu
            width = after
    return classifier(layers, width, classes)


def double_convolution(before: int, after: int) -> nn.Module:
    layers = []
    for width in before, after:
        layers += nn.Conv2d(width, after, 3, padding=1), nn.GroupNorm(8, after), nn.SiLU()
    return nn.Sequential(*layers)


class Level(nn.Module):
    def __init__(self, before: int, width: int, below: int) -> None:
        super().__init__()
        self.down = double_convolution(before, width)
        if below > 1:
            inner = Level(width, 2 * width, below - 1), nn.ConvTranspose2d(2 * width, width, 2, 2)
        else:
            inner = double_convolution(width, 2 * width), nn.Upsample(scale_factor=2)
        self.inner = nn.Sequential(nn.MaxPool2d(2), *inner)
        self.up = double_convolution((2 if below > 1 else 3) * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.down(x)
        return self.up(torch.cat([x, self.inner(x)], 1))


def unet(width: int) -> nn.Module:
    return nn.Sequential(Level(3, width, 2), nn.Conv2d(width, 3, 1))
