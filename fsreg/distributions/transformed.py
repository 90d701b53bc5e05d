"""Distributions whose quantiles are a simple function of another's."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from fsreg.distributions.base import Predictive
from fsreg.distributions.bounded import Bounded
from fsreg.distributions.histogram import Histogram

_CIRCLE_POINTS = 64


class _ByQuantiles(Predictive):
    """Takes its moments and CRPS from a quadrature over its quantiles."""

    def __init__(self, inner: Predictive, like: Tensor) -> None:
        self.inner = inner
        self._quadrature = Bounded(self, like.new_full((1, 1), -math.inf), like.new_full((1, 1), math.inf))

    @property
    def mean(self) -> Tensor:
        return self._quadrature.mean

    @property
    def variance(self) -> Tensor:
        return self._quadrature.variance

    def crps(self, y: Tensor) -> Tensor:
        return self._quadrature.crps(y)


class Sinh(_ByQuantiles):
    """y = scale · sinh(u) for u from `low` to `high`, and straight lines beyond, where u follows `inner`."""

    def __init__(self, inner: Predictive, scale: Tensor, low: Tensor, high: Tensor) -> None:
        super().__init__(inner, scale)
        self.shape = (scale, low, high)

    @staticmethod
    def forward(u: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> Tensor:
        inside = u.clamp(low, high)
        return scale * (inside.sinh() + (u - inside) * inside.cosh())

    @staticmethod
    def inverse(y: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> Tensor:
        inside = (y / scale).asinh().clamp(low, high)
        return inside + (y / scale - inside.sinh()) / inside.cosh()

    def quantile(self, level: float | Tensor) -> Tensor:
        return self.forward(self.inner.quantile(level), *self.shape)

    def cdf(self, y: Tensor) -> Tensor:
        return self.inner.cdf(self.inverse(y, *self.shape))

    def log_prob(self, y: Tensor) -> Tensor:
        (scale, low, high), u = self.shape, self.inverse(y, *self.shape)
        return self.inner.log_prob(u) - (scale * u.clamp(low, high).cosh()).log()

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.forward(self.inner.sample(shape), *self.shape)


class Angle(_ByQuantiles):
    """An angle that follows `inner`, in turns, seen in the turn around its circular mean.

    So the mean of 359° and 1° is 0°, and their interval runs from −1° to 1°.
    """

    def __init__(self, inner: Histogram) -> None:
        mass, angles = inner.log_mass.exp(), math.tau * (torch.arange(inner.bins).to(inner.log_mass) + 0.5) / inner.bins
        self.centre = torch.atan2(mass @ angles.sin(), mass @ angles.cos()) / math.tau % 1
        super().__init__(inner, self.centre)

    def nearest(self, y: Tensor) -> Tensor:
        """The same angle, within half a turn of the mean."""
        return self.centre + wrapped(y - self.centre, 1)

    @cached_property
    def _start(self) -> Tensor:
        return self._turns(self.centre - 0.5)

    def _turns(self, y: Tensor) -> Tensor:
        """The cdf of `inner`, continued so that it grows by 1 with each turn."""
        return y.floor() + self.inner.cdf(y % 1)

    @property
    def mean(self) -> Tensor:
        return self.centre

    def quantile(self, level: float | Tensor) -> Tensor:
        turns = self._start + level
        return turns.floor() + self.inner.quantile(turns % 1)

    def cdf(self, y: Tensor) -> Tensor:
        return self._turns(self.nearest(y)) - self._start

    def log_prob(self, y: Tensor) -> Tensor:
        return self.inner.log_prob(y % 1)

    def crps(self, y: Tensor) -> Tensor:
        return super().crps(self.nearest(y))


def wrapped(difference: Tensor, period: float) -> Tensor:
    """A difference of two angles, by the shorter way round."""
    return (difference + period / 2) % period - period / 2


def circular_mean(distribution: Predictive, period: float) -> Tensor:
    """The direction of the mean point on the circle. The plain mean of 1° and 359° is on the wrong side."""
    mean = distribution.mean
    if not distribution.has_density:
        return mean
    levels = (torch.arange(_CIRCLE_POINTS).to(mean).view(-1, 1, 1) + 0.5) / _CIRCLE_POINTS
    angles = (distribution.quantile(levels) - mean) * (math.tau / period)
    return mean + torch.atan2(angles.sin().sum(0), angles.cos().sum(0)) * (period / math.tau)
