"""Making a model indifferent to a task's level and adaptive to its spread."""

import torch
from torch import Tensor

from fsreg.episodes import Points
from fsreg.nn.adapters.base import Adapter
from fsreg.nn.kernels import log_parameter
from fsreg.nn.regressor import DataSummary, Posterior


class SupportScaling(Adapter):
    """Centres each task's targets on its support's mean, and divides them by its spread.

    A handful of points gives a poor spread, so it is shrunk towards the training tasks' by a learned number of
    imaginary points. With `relative`, that typical spread is a fixed fraction of the level, as for prices.
    """

    typical_spread: Tensor

    def __init__(self, *, relative: bool) -> None:
        super().__init__()
        self.relative = relative
        self.log_prior_points = log_parameter(4.0)
        self.register_buffer("typical_spread", torch.ones((), dtype=torch.float64))

    def build(self, features: int, data: DataSummary) -> None:
        self.origin = -data.y_mean / data.y_std

    def initialize(self, sample: Points) -> None:
        level, variance = _moments(sample)
        self.typical_spread.copy_((variance / self._unit(level) ** 2).mean().sqrt().clamp(min=1e-9))

    def _unit(self, level: Tensor) -> Tensor | float:
        if not self.relative:
            return 1.0
        size = (level - self.origin).abs()
        return size.where(size > 1e-9, max(abs(self.origin), 1.0))  # a level of zero tells nothing of the spread

    def condition(self, features: Tensor, support: Points) -> tuple[Posterior, Tensor]:
        """Each task's shift and scale. With no support, they are those of the training data."""
        level, variance = _moments(support)
        points, prior_points = support.present.sum(-1), self.log_prior_points.exp()
        prior_variance = (self.typical_spread * self._unit(level)) ** 2
        pooled = (points * variance + prior_points * prior_variance) / (points + prior_points)
        return {"shift": level[:, None], "scale": pooled.sqrt().where(points > 0, 1)[:, None]}, features[..., :0]


def _moments(points: Points) -> tuple[Tensor, Tensor]:
    level = points.average(points.y)
    return level, points.average((points.y - level[:, None]) ** 2)
