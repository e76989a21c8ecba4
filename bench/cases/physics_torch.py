import data
import torch
import with_torch
from torch import nn
from with_torch import Step, initialise, tensor, training


def physics() -> Step:
    layers = nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)
    network = initialise(nn.Sequential(*layers))

    def u(t: torch.Tensor) -> torch.Tensor:
        return 1 - t + t * t * network(4 * t - 2)

    def residual(*derivatives: torch.Tensor) -> torch.Tensor:
        return (derivatives[2] + 2 * derivatives[1] + 17 * derivatives[0]).square().mean()

    def in_reverse(t: torch.Tensor) -> torch.Tensor:
        """Eager PyTorch's quickest way, which torch.compile cannot take."""
        t = t.detach().requires_grad_()
        value = u(t)
        (velocity,) = torch.autograd.grad(value.sum(), t, create_graph=True)
        (acceleration,) = torch.autograd.grad(velocity.sum(), t, create_graph=True)
        return residual(value, velocity, acceleration)

    def forward(t: torch.Tensor) -> torch.Tensor:
        ones = torch.ones_like(t)
        pair, slopes = torch.func.jvp(lambda t: torch.func.jvp(u, (t,), (ones,)), (t,), (ones,))
        return residual(*pair, slopes[1])

    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    loss = forward if with_torch.compiled else in_reverse
    return training(loss, optimizer, tensor(data.uniform("t", (64, 1), 0, 1)))


CASES = {"physics": physics}
