import torch
from cases import operands
from with_torch import Step, with_gradients


def maximum() -> Step:
    return with_gradients(lambda x, y: torch.maximum(x.exp(), y.log()), *operands.maximum())


CASES = {"maximum": maximum}
