"""The networks of models.lua, in PyTorch."""

import torch
from torch import nn
from torch.nn import functional


def loss(scores: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(scores.flatten(0, -2), labels.flatten())


def cnn(side: int, channels: int, width: int) -> nn.Module:
    layers = []
    for before, after in (1, channels), (channels, 2 * channels):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    hidden = nn.Linear(channels * side**2 // 8, width)
    return nn.Sequential(*layers, nn.Flatten(), hidden, nn.ReLU(inplace=True), nn.Linear(width, 10))


class LSTM(nn.Module):
    def __init__(self, characters: int, width: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, width)
        self.lstm = nn.LSTM(width, width, layers)
        self.head = nn.Linear(width, characters)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.lstm(self.embedding(ids.t()))[0]).transpose(0, 1)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = nn.MultiheadAttention(width, heads)
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), widen, nn.GELU(), narrow)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # The module's own forward makes copies that this avoids.
        attention = self.attention
        joined = functional.linear(self.norm(x), attention.in_proj_weight, attention.in_proj_bias)
        parts = (
            p.unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for p in joined.chunk(3, 2)
        )
        mixed = functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + attention.out_proj(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Transformer(nn.Module):
    def __init__(self, characters: int, width: int, layers: int, heads: int, length: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, width)
        self.positions = nn.Parameter(torch.empty(length, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, characters))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.blocks(self.embedding(ids) + self.positions))
