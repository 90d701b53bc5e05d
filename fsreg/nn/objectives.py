"""How a query point is scored in training, given the Gaussian of its latent value."""

import math

import torch
from torch import Tensor

from fsreg.distributions import Gaussian, PointEstimate, Predictive, Stepped
from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.limits import MAX_GRID_STEPS
from fsreg.nn.bounds import Bounds
from fsreg.nn.gross_errors import gross_log_density
from fsreg.nn.regressor import DataSummary

_GROSS = 1e-3  # the share of training targets that are taken for gross errors
_SMALLEST_MASS = 1e-12


class Density:
    """The negative log density of the target, which is dequantised if it is discrete."""

    def build(self, data: DataSummary) -> None:
        """Take what is needed from the training data."""

    def targets(self, query: Points) -> list[Tensor]:
        """The values whose latent `z` the loss needs, each `(tasks, points)`."""
        return [query.continuous_y]

    def loss(self, latent: Gaussian, z: Tensor, log_slope: Tensor, query: Points) -> Tensor:
        return -latent.log_prob(z) - log_slope

    def output(self, distribution: Predictive) -> Predictive:
        """What a model that was trained this way predicts."""
        return distribution


class RobustDensity(Density):
    """`Density`, where a bound or a limit scores all the probability past it, and a gross error costs little."""

    def build(self, data: DataSummary) -> None:
        self.bounds = Bounds(data)

    def targets(self, query: Points) -> list[Tensor]:
        side = self.bounds.side(query)
        y = query.continuous_y.where(side == 0, query.y - side * self.bounds.margin)
        return [y if query.censoring is None else y.where(query.censoring == 0, query.y)]

    def loss(self, latent: Gaussian, z: Tensor, log_slope: Tensor, query: Points) -> Tensor:
        side = self.bounds.side(query)
        side = side if query.censoring is None else side.where(query.censoring == 0, query.censoring)
        past = torch.special.ndtr(side * (latent.mean - z) / latent.std).add(_SMALLEST_MASS).log()
        return -(latent.log_prob(z) + log_slope).where(side == 0, past).logaddexp(gross_log_density(query.y, _GROSS))


class SquaredError(Density):
    """The squared error of the mean. Nothing trains the variance, so the model has no density."""

    def loss(self, latent: Gaussian, z: Tensor, log_slope: Tensor, query: Points) -> Tensor:
        return (latent.mean - z) ** 2

    def output(self, distribution: Predictive) -> Predictive:
        return PointEstimate(distribution.mean)


class GridMass(Density):
    """The mass within half a step of a target that lies on an even grid."""

    def build(self, data: DataSummary) -> None:
        if data.grid is None:
            raise InputError(
                f"model.discrete needs a target that repeats on an even grid, and the training values of "
                f"{data.target!r} do not: round them, or leave the option out"
            )
        low, high, step = data.grid
        if (steps := round((high - low) / step)) > MAX_GRID_STEPS:
            raise InputError(
                f"model.discrete takes an even grid of at most {MAX_GRID_STEPS} steps, and {data.target!r} runs from "
                f"{low:g} to {high:g} in steps of {step:g}: correct any stray values, or leave the option out"
            )
        self.origin, self.step, self.values = (low - data.y_mean) / data.y_std, step / data.y_std, steps + 1

    def targets(self, query: Points) -> list[Tensor]:
        return [query.y - self.step / 2, query.y + self.step / 2]

    def loss(self, latent: Gaussian, z: Tensor, log_slope: Tensor, query: Points) -> Tensor:
        return math.log(self.step) - latent.log_mass(*z.chunk(2, 1))

    def output(self, distribution: Predictive) -> Predictive:
        return Stepped(distribution, self.origin, self.step, self.values)
