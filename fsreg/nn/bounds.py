"""The lowest and highest value that a target can take."""

import math

import torch
from torch import Tensor

from fsreg.distributions import Bounded, Predictive
from fsreg.episodes import Points
from fsreg.nn.regressor import DataSummary


class Bounds:
    """A data set's bounds, as a model uses them: `low`, `high` and `margin` are standardised."""

    def __init__(self, data: DataSummary) -> None:
        self.in_units, self.stated = data.bounds or (-math.inf, math.inf), data.bounds_stated
        self.low, self.high = ((bound - data.y_mean) / data.y_std for bound in self.in_units)
        self.half_step = data.grid[2] / 2 if data.grid else 0.0
        self.margin = self.half_step / data.y_std

    def __bool__(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)

    def side(self, points: Points) -> Tensor:
        """−1 for a target at the lower bound, 1 for one at the upper, and otherwise 0."""
        return (points.y == self.high).double() - (points.y == self.low).double()

    def lifted_by(self, y: Tensor, trusted: Tensor) -> Tensor:
        """Whether a task's `trusted` targets pass each bound that was only inferred, `(tasks, 2)`."""
        return (torch.stack([y < self.low, y > self.high], -1) & trusted[..., None]).any(1) & (not self.stated)

    def censor(self, distribution: Predictive, lifted: Tensor) -> Predictive:
        """Bound a distribution that is in the target's units, where a bound of 0 is exactly 0."""
        bounds = torch.tensor([self.in_units, (-math.inf, math.inf)], dtype=torch.float64, device=lifted.device)
        low, high = bounds[1].where(lifted, bounds[0]).split(1, -1)
        return Bounded(distribution, low, high, self.half_step)
