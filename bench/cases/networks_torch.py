import data
import models
import torch
from with_torch import Step, initialise, tensor, training


def train(model: torch.nn.Module, *batch: torch.Tensor) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    return training(lambda x, y: models.loss(model(x), y), optimizer, *batch)


def cnn() -> Step:
    model = initialise(models.cnn(28, 32, 128)).to(memory_format=torch.channels_last)
    images, labels = map(tensor, data.images("", 128, 28))
    return train(model, images.to(memory_format=torch.channels_last), labels)


def lstm() -> Step:
    return train(initialise(models.LSTM(96, 256, 1)), *map(tensor, data.text("", 32, 64, 96)))


def transformer() -> Step:
    model = initialise(models.Transformer(96, 256, 4, 4, 128))
    return train(model, *map(tensor, data.text("", 16, 128, 96)))


CASES = {"cnn": cnn, "lstm": lstm, "transformer": transformer}
