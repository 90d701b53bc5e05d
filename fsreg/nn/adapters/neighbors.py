"""Features that say what the support's labels are like near a point."""

import math

import torch
from torch import Tensor

from fsreg.episodes import Points
from fsreg.nn.adapters.base import Adapter
from fsreg.nn.backbones import MLP
from fsreg.nn.gp import GaussianProcess
from fsreg.nn.kernels import RBF
from fsreg.nn.precision import full_float32
from fsreg.nn.regressor import DataSummary, Posterior

_HARMONICS = 4
_SPAN = 8.0  # the longest wave of a target with no period, in standard deviations
_PREFIX = "neighbors."


def harmonics(turns: Tensor, count: int) -> Tensor:
    """e_k(θ) = (cos kθ, sin kθ) for k up to `count`, `(..., count, 2)`."""
    angles = 2 * math.pi * turns[..., None] * torch.arange(1, count + 1, device=turns.device)
    return torch.stack([angles.cos(), angles.sin()], -1)


class NeighborFeatures(Adapter):
    """A first GP regresses the harmonics of the target, and a network turns its posterior into features.

    Harmonics can be averaged where targets cannot: across a jump, between two states, or around a circle. Each
    support point gets the posterior that leaves it out, so that it looks like a query point.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, self.gp = width, GaussianProcess(RBF(), None, "zero", "constant")
        self.decoder = MLP(widths=(64, 64), features=width, activation="silu")

    def build(self, features: int, data: DataSummary) -> None:
        self.period = data.period / data.y_std if data.period else _SPAN
        self.gp.build([features], outputs=2 * _HARMONICS)
        self.decoder(torch.zeros(1, 2 * _HARMONICS + 1))

    def condition(self, features: Tensor, support: Points) -> tuple[Posterior, Tensor]:
        waves = harmonics(support.y / self.period, _HARMONICS).flatten(-2)
        posterior = self.gp.condition(features.double(), waves, support.mask)
        residual, variance = self.gp.leave_one_out(posterior)
        return {_PREFIX + name: value for name, value in posterior.items()}, self._decode(waves - residual, variance)

    def forward(self, features: Tensor, state: Posterior) -> Tensor:
        own = {name.removeprefix(_PREFIX): value for name, value in state.items() if name.startswith(_PREFIX)}
        return self._decode(*self.gp.marginals(own, features.double()))

    def _decode(self, mean: Tensor, variance: Tensor) -> Tensor:
        inputs = torch.cat([mean, variance.sqrt()[..., None]], -1).float()
        with full_float32(inputs.device):  # these features carry the target, which half precision would round
            return self.decoder(inputs.flatten(0, 1)).unflatten(0, inputs.shape[:2])
