"""Writes reference.lua: what PyTorch gives for the cases in the nn, optim and training specs.

Run it from the project's root, with PyTorch installed. The specs need only its output.
"""

import sys
from pathlib import Path

import torch
from torch import nn

sys.path.insert(0, "bench")
import data  # noqa: E402
import models  # noqa: E402
from with_torch import initialise, tensor  # noqa: E402

STEPS = 20
torch.set_num_threads(1)

OPTIMIZERS = [
    ("SGD", dict(lr=0.1)),
    ("SGD", dict(lr=0.05, momentum=0.9, weight_decay=0.01)),
    ("SGD", dict(lr=0.05, momentum=0.9, nesterov=True)),
    ("SGD", dict(lr=0.05, momentum=0.8, dampening=0.3)),
    ("SGD", dict(lr=0.01, maximize=True, weight_decay=0.1)),
    ("Adam", dict()),
    ("Adam", dict(lr=0.02, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.05)),
    ("Adam", dict(lr=0.05, betas=(0.9, 0.6), amsgrad=True)),
    ("AdamW", dict(lr=0.02)),
    ("AdamW", dict(lr=0.02, weight_decay=0.5, amsgrad=True)),
    ("RMSprop", dict()),
    ("RMSprop", dict(lr=0.003, alpha=0.9, momentum=0.5, centered=True, weight_decay=0.01)),
    ("Adagrad", dict()),
    ("Adagrad", dict(lr=0.1, lr_decay=0.1, initial_accumulator_value=0.1, weight_decay=0.01)),
    ("Adadelta", dict()),
    ("Adadelta", dict(lr=2, rho=0.8, eps=1e-4, weight_decay=0.01)),
    ("LBFGS", dict(lr=0.2, max_iter=2, history_size=5)),
    ("LBFGS", dict(max_iter=2, max_eval=25, line_search_fn="strong_wolfe")),
    ("LBFGS", dict(lr=30, max_iter=1, max_eval=25, line_search_fn="strong_wolfe")),
    ("LBFGS", dict(lr=0.001, max_iter=1, max_eval=25, line_search_fn="strong_wolfe")),
]

TEXT = dict(batch=4, length=8, characters=11, width=16, layers=2)
NETWORKS = [
    ("cnn", dict(batch=8, side=8, channels=4, width=16), models.cnn(8, 4, 16)),
    ("lstm", TEXT, models.LSTM(11, 16, 2)),
    ("transformer", TEXT | dict(heads=2), models.Transformer(11, 16, 2, 2, 8)),
]

# The class, its arguments and options, and the inputs' shapes.
LAYERS = [
    ("Linear", [3, 2], {}, [(2, 2, 3)]),
    ("Linear", [3, 2], dict(bias=False), [(3,)]),
    ("Conv1d", [2, 4, 3], dict(stride=2, groups=2), [(2, 2, 7)]),
    ("Conv2d", [2, 3, (2, 3)], dict(padding=(1, 0), dilation=2), [(1, 2, 4, 6)]),
    ("Conv3d", [1, 2, 2], {}, [(1, 1, 3, 3, 2)]),
    ("ConvTranspose2d", [4, 2, 2], dict(stride=2, output_padding=1, groups=2), [(1, 4, 2, 2)]),
    ("ConvTranspose1d", [2, 3, 3, 2, 1], {}, [(2, 2, 3)]),
    ("ConvTranspose3d", [2, 1, 2], {}, [(1, 2, 2, 2, 2)]),
    ("Conv2d", [2, 2, 3, (2, 1), 1], dict(bias=False), [(1, 2, 4, 3)]),
    ("MaxPool1d", [3, 2], dict(ceil_mode=True), [(1, 2, 6)]),
    ("MaxPool3d", [2], {}, [(1, 1, 2, 4, 2)]),
    ("AvgPool1d", [2, 1, 1], {}, [(1, 2, 5)]),
    ("AvgPool3d", [2], {}, [(1, 1, 2, 4, 2)]),
    ("Upsample", [], dict(scale_factor=2, mode="bicubic"), [(1, 2, 3, 2)]),
    ("Upsample", [(4, 3)], {}, [(1, 2, 3, 2)]),
    ("MaxPool2d", [3], dict(stride=2, padding=1), [(1, 2, 5, 4)]),
    ("AvgPool2d", [2], {}, [(1, 2, 5, 4)]),
    ("AdaptiveAvgPool2d", [(2, 1)], {}, [(1, 2, 5, 4)]),
    ("Flatten", [], {}, [(2, 2, 3)]),
    ("LayerNorm", [4], {}, [(3, 4)]),
    ("LayerNorm", [(2, 3)], dict(bias=False, eps=0.1), [(2, 2, 3)]),
    ("RMSNorm", [4], dict(eps=0.01), [(3, 4)]),
    ("GroupNorm", [2, 4], {}, [(2, 4, 3)]),
    ("BatchNorm1d", [3], dict(momentum=0.3), [(5, 3)]),
    ("BatchNorm1d", [2], dict(affine=False, track_running_stats=False), [(3, 2, 2)]),
    ("BatchNorm2d", [2], {}, [(2, 2, 2, 3)]),
    ("BatchNorm3d", [2], {}, [(2, 2, 2, 1, 3)]),
    ("RNN", [3, 2, 2], {}, [(4, 2, 3)]),
    ("RNN", [3, 2], dict(nonlinearity="relu", bidirectional=True), [(4, 3), (2, 2)]),
    (
        "GRU",
        [3, 2],
        dict(num_layers=2, bidirectional=True, batch_first=True),
        [(2, 3, 3), (4, 2, 2)],
    ),
    ("GRU", [3, 2], dict(bias=False), [(3, 2, 3)]),
    ("LSTM", [3, 2], dict(num_layers=2, bidirectional=True), [(3, 2, 3), (4, 2, 2), (4, 2, 2)]),
    ("LSTM", [3, 2], dict(batch_first=True, bias=False), [(2, 4, 3)]),
    ("LSTM", [3, 2], {}, [(4, 3)]),
    ("MultiheadAttention", [4, 2], {}, [(3, 2, 4), (5, 2, 4), (5, 2, 4)]),
    ("MultiheadAttention", [4, 2], dict(bias=False), [(3, 4), (2, 4), (2, 4)]),
    (
        "MultiheadAttention",
        [4, 2],
        dict(kdim=3, vdim=2, batch_first=True),
        [(2, 3, 4), (2, 2, 3), (2, 2, 2)],
    ),
    *(
        (name, [], {}, [(2, 3)])
        for name in ["ReLU", "Tanh", "Sigmoid", "SiLU", "Mish", "SELU", "LogSigmoid", "GELU"]
    ),
    ("GELU", [], dict(approximate="tanh"), [(2, 3)]),
    ("Softplus", [], dict(beta=2), [(2, 3)]),
    ("ELU", [0.5], {}, [(2, 3)]),
    ("LeakyReLU", [0.2], {}, [(2, 3)]),
]


def lua(value):
    if isinstance(value, dict):
        keys = [key if key.isidentifier() else f'["{key}"]' for key in value]
        return lua_table(
            f"{key} = {lua(item)}" for key, item in zip(keys, value.values(), strict=True)
        )
    if isinstance(value, list | tuple):
        return lua_table(map(lua, value))
    if isinstance(value, bool):
        return str(value).lower()
    return f'"{value}"' if isinstance(value, str) else f"{value:.7g}"


def lua_table(items):
    return "{" + ",".join(items) + "}"


def losses(optimizer, loss_at):
    def closure():
        optimizer.zero_grad()
        loss = loss_at(len(found) + 1)
        loss.backward()
        return loss

    found = []
    for _ in range(STEPS):
        found.append(optimizer.step(closure).item())
    return found


def optimizer_case(name, options):
    """LBFGS amplifies rounding, so it is compared in float64."""
    dtype = torch.float64 if name == "LBFGS" else torch.float32
    model = initialise(nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))).to(dtype)
    x, y = (
        tensor(data.uniform(n, (32, size), -1, 1)).to(dtype) for n, size in [("x", 4), ("y", 2)]
    )
    optimizer = getattr(torch.optim, name)(model.parameters(), **options)
    found = losses(optimizer, lambda _: nn.functional.mse_loss(model(x), y))
    return dict(name=name, options=options, losses=found)


def network_case(name, sizes, model):
    def loss_at(step):
        label = f"batch {step % 3}"
        if name == "cnn":
            x, y = data.images(label, sizes["batch"], sizes["side"])
        else:
            x, y = data.text(label, sizes["batch"], sizes["length"], sizes["characters"])
        return models.loss(model(tensor(x)), tensor(y))

    optimizer = torch.optim.SGD(initialise(model).parameters(), lr=0.05, momentum=0.9)
    return dict(name=name, sizes=sizes, losses=losses(optimizer, loss_at))


def weighted_sum(x):
    return (x * tensor(data.uniform("weights", tuple(x.shape), -1, 1))).sum()


def layer_case(name, arguments, options, shapes):
    """Each result, gradient and buffer is kept as its shape and one weighted sum."""
    layer = initialise(getattr(nn, name)(*arguments, **options))
    inputs = [
        tensor(data.uniform(f"input {i + 1}", shape, -2, 2)) for i, shape in enumerate(shapes)
    ]
    inputs = [x.requires_grad_() for x in inputs]
    results = layer(inputs[0], inputs[1:]) if name == "LSTM" and inputs[1:] else layer(*inputs)
    results = torch.utils._pytree.tree_leaves(results)
    sum(map(weighted_sum, results)).backward()
    figures = {f"result {i + 1}": x for i, x in enumerate(results)}
    figures |= {f"input {i + 1}": x.grad for i, x in enumerate(inputs)}
    figures |= {key: p.grad for key, p in layer.named_parameters()} | dict(layer.named_buffers())
    if name.startswith("BatchNorm"):
        figures["evaluated"] = layer.eval()(*inputs)
    figures = {key: [weighted_sum(x).item(), *x.shape] for key, x in figures.items()}
    order = [key for key, _ in layer.named_parameters()]
    return dict(
        name=name, arguments=arguments, options=options, shapes=shapes, order=order, figures=figures
    )


lines = [f"-- Written by make_reference.py with PyTorch {torch.__version__.partition('+')[0]}."]
lines += ["-- luacheck: no max line length", "-- stylua: ignore", "return {"]
for title, make, cases in [
    ("optimizers", optimizer_case, OPTIMIZERS),
    ("networks", network_case, NETWORKS),
    ("layers", layer_case, LAYERS),
]:
    lines += [f"{title} = {{", *(lua(make(*case)) + "," for case in cases), "},"]
Path(__file__).with_name("reference.lua").write_text("\n".join([*lines, "}", ""]))
