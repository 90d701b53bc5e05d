"""Kernels whose lengthscales change with the input (Gibbs, 1997; Paciorek and Schervish, 2004)."""

import math

import torch
from torch import Tensor, nn

from fsreg.nn.kernels import Kernel, log_parameter


class Paciorek(Kernel):
    """σ² Π_d √(2 λ_d λ′_d / (λ_d² + λ′_d²)) exp(−(x_d − x′_d)² / (λ_d² + λ′_d²)), with λ = exp(η + offset).

    Each point carries its own η: the first half of its features is x, and the second half η.
    """

    def build(self, features: int) -> None:
        self.log_variance = log_parameter(1.0)
        self.offset = log_parameter(math.sqrt(features / 4))

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        # Features lead, so that the elementwise work runs along the points.
        (x, eta), (other_x, other_eta) = (points.mT.contiguous().chunk(2, -2) for points in (a, b))
        eta, other_eta = eta + self.offset, other_eta + self.offset
        mean_square = 0.5 * (2 * eta).exp()[..., None] + 0.5 * (2 * other_eta).exp()[..., None, :]
        terms = mean_square.log() + (x[..., None] - other_x[..., None, :]).square() / mean_square
        own_terms = eta.sum(-2)[..., None] + other_eta.sum(-2)[..., None, :]
        return (self.log_variance + 0.5 * (own_terms - terms.sum(-3))).exp()

    def diagonal(self, a: Tensor) -> Tensor:
        return self.log_variance.exp().expand(a.shape[:-1])


class Gibbs(Paciorek):
    """A squared exponential whose log lengthscales are a small network of the input. It starts stationary.

    Args:
        width: Hidden units of that network.
    """

    def __init__(self, *, width: int = 32) -> None:
        super().__init__()
        self.width = width

    def build(self, features: int) -> None:
        super().build(2 * features)
        last = nn.Linear(self.width, features)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.network = nn.Sequential(nn.Linear(features, self.width), nn.Tanh(), last).double()

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return super().forward(torch.cat([a, self.network(a)], -1), torch.cat([b, self.network(b)], -1))
