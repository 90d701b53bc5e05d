"""The loop that a careful reader of the papers would write, against which speed is measured.

It has the papers' architectures, GPyTorch's `ExactGP`, torchdiffeq's adjoint dopri5 at 1e-5, and one task a step.
`batched`, it is the fastest that a user could make of the same libraries: many tasks a step, fused Adam, and
backpropagation through dopri5.
It is given fsreg's episodes, already drawn and standardised, so it pays nothing for data.
"""

import math
from collections.abc import Sequence

import gpytorch
import torch
from torch import Tensor, nn
from torchdiffeq import odeint, odeint_adjoint

from fsreg.episodes import Episodes


def mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(1, 40), nn.ReLU(), nn.Linear(40, 40), nn.ReLU())


def dilated_net() -> nn.Module:
    layers = [m for inputs in (1, 36, 36) for m in (nn.Conv2d(inputs, 36, 3, stride=2, dilation=2), nn.ReLU())]
    return nn.Sequential(*layers, nn.Flatten())


def strided_net() -> nn.Module:
    first, second, third = (nn.Conv2d(i, o, 3, stride=2, padding=1) for i, o in ((1, 32), (32, 48), (48, 64)))
    layers = [first, nn.ReLU(), second, nn.ReLU(), nn.MaxPool2d(2), third, nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 8 * 8, 64))


class ConcatSquash(nn.Module):
    def __init__(self, inputs: int, outputs: int, features: int) -> None:
        super().__init__()
        self.layer = nn.Linear(inputs, outputs)
        self.gate, self.shift = nn.Linear(features + 1, outputs), nn.Linear(features + 1, outputs, bias=False)

    def forward(self, a: Tensor, context: Tensor) -> Tensor:
        return self.layer(a) * self.gate(context).sigmoid() + self.shift(context)


class Block(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(ConcatSquash(i, o, features) for i, o in ((1, 64), (64, 64), (64, 1)))

    def forward(self, t: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        z, _, features = state
        with torch.enable_grad():
            a = z = z.requires_grad_()
            context = torch.cat([t.expand(len(z), 1), features], 1)
            for layer in self.layers[:-1]:
                a = layer(a, context).tanh()
            velocity = self.layers[-1](a, context)
            (slope,) = torch.autograd.grad(velocity.sum(), z, create_graph=True)
        return velocity, slope, torch.zeros_like(features)


class GP(gpytorch.models.ExactGP):
    def __init__(self, features: int) -> None:
        super().__init__(torch.zeros(1, features), torch.zeros(1), gpytorch.likelihoods.GaussianLikelihood())
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel())

    def forward(self, features: Tensor) -> gpytorch.distributions.MultivariateNormal:
        return gpytorch.distributions.MultivariateNormal(self.mean(features), self.kernel(features))


class Textbook(nn.Module):
    """DKT, or NGGP if `warped`."""

    def __init__(
        self, backbone: nn.Module, shape: Sequence[int], *, warped: bool, batched: bool = False, lr: float = 1e-3
    ) -> None:
        super().__init__()
        features = backbone(torch.zeros(1, *shape)).shape[1]
        self.backbone, self.gp = backbone, GP(features)
        self.blocks = nn.ModuleList(Block(features) for _ in range(2 if warped else 0))
        self.objective = gpytorch.mlls.ExactMarginalLogLikelihood(self.gp.likelihood, self.gp)
        self.optimizer = torch.optim.Adam(self.parameters(), lr, fused=batched)
        self.solve = odeint if batched else odeint_adjoint

    def flow(self, values: Tensor, features: Tensor, *, inverse: bool = False) -> tuple[Tensor, Tensor]:
        state = (values[:, None], torch.zeros_like(values[:, None]), features)
        times = values.new_tensor([0.5, 0.0] if inverse else [0.0, 0.5])
        for block in self.blocks[::-1] if inverse else self.blocks:
            state = tuple(path[-1] for path in self.solve(block, state, times, rtol=1e-5, atol=1e-5))
        return state[0][:, 0], state[1][:, 0]

    def step(self, episodes: Episodes) -> None:
        """One update on the tasks of `episodes`."""
        points = episodes.support.join(episodes.query)
        self.train()
        self.optimizer.zero_grad()
        features, y = self.backbone(points.x.flatten(0, 1)), points.continuous_y.squeeze(0).float()
        z, log_slope = self.flow(y.flatten(), features)
        features, z = features.view(*y.shape, -1), z.view_as(y)
        self.gp.set_train_data(features, z, strict=False)
        (-self.objective(self.gp(features), z).mean() - log_slope.mean()).backward()
        self.optimizer.step()

    @torch.no_grad()
    def evaluate(self, episodes: Episodes, task: int) -> tuple[float, Tensor]:
        """One task's NLL and medians, in standardised units."""
        self.eval()
        support, query = self.backbone(episodes.support.x[task]), self.backbone(episodes.query.x[task])
        self.gp.set_train_data(support, self.flow(episodes.support.y[task].float(), support)[0], strict=False)
        latent = self.gp.likelihood(self.gp(query))
        z, log_slope = self.flow(episodes.query.y[task].float(), query)
        log_density = -0.5 * ((z - latent.mean) ** 2 / latent.variance + (2 * math.pi * latent.variance).log())
        return -(log_density + log_slope).mean().item(), self.flow(latent.mean, query, inverse=True)[0]
