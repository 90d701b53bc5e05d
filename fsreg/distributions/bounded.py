from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fsreg.distributions.base import Predictive
from fsreg.pieces import piece_size

_REACH = 5.0  # normal scores that the quadrature spans
_NODES = 24
_SMALLEST_MASS = 1e-15


class Bounded(Predictive):
    """`base`, censored: each bound holds the probability of all the values past it.

    `log_prob` at or past a bound is the log of that probability. `joint_log_prob` ignores the bounds.

    Args:
        low: `(tasks, 1)`, and infinite where there is no bound. So is `high`.
        margin: A value this near a bound counts as the bound. For a target on a grid, it is half a step.
    """

    def __init__(self, base: Predictive, low: Tensor, high: Tensor, margin: float = 0.0) -> None:
        self.base, self.low, self.high = base, low, high
        self.inner_low, self.inner_high = low + margin, high - margin
        self.has_density, self.has_joint = base.has_density, base.has_joint

    def clamp(self, y: Tensor) -> Tensor:
        """What values of `base` become."""
        return torch.where(y <= self.inner_low, self.low, torch.where(y >= self.inner_high, self.high, y))

    @cached_property
    def _masses(self) -> tuple[Tensor, Tensor]:
        """The probability of each bound."""
        edges = torch.stack([self.inner_low, self.inner_high])
        below = self.base.cdf(edges.where(edges.isfinite(), 0)).where(edges.isfinite(), (edges > 0).double())
        return below[0], 1 - below[1]

    def quantile(self, level: float | Tensor) -> Tensor:
        return self.clamp(self.base.quantile(level))

    def cdf(self, y: Tensor) -> Tensor:
        inside = self.base.cdf(y.clamp(self.inner_low, self.inner_high))
        return inside.where(y >= self.low, 0).where(y < self.high, 1)

    def position(self, y: Tensor) -> Tensor:
        (at_low, at_high), position = self._masses, self.base.position(y)
        share = torch.rand_like(position)
        return position.where(y > self.inner_low, share * at_low).where(y < self.inner_high, 1 - share * at_high)

    def log_prob(self, y: Tensor) -> Tensor:
        at_low, at_high = (mass.clamp(min=_SMALLEST_MASS).log() for mass in self._masses)
        return self.base.log_prob(y).where(y > self.inner_low, at_low).where(y < self.inner_high, at_high)

    def joint_log_prob(self, y: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.base.joint_log_prob(y, mask)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.clamp(self.base.sample(shape))

    def _integrate(self, function: Callable[[Tensor, Tensor], Tensor], start: Tensor, end: Tensor) -> Tensor:
        """∫ function(p, quantile(p)) dp from `start` to `end`, by Gauss-Legendre quadrature over normal scores."""
        limit = torch.special.ndtr(start.new_tensor(-_REACH))
        first, last = (torch.special.ndtri(level.clamp(limit, 1 - limit)) for level in (start, end))
        nodes, weights = (start.new_tensor(part)[:, None, None] for part in np.polynomial.legendre.leggauss(_NODES))
        total = mass = torch.zeros_like(first)
        at_once = piece_size(first.numel(), first)
        for own_nodes, own_weights in zip(nodes.split(at_once), weights.split(at_once), strict=True):
            score = first.lerp(last, (own_nodes + 1) / 2)
            level, weight = torch.special.ndtr(score), own_weights * torch.exp(-0.5 * score.square())
            values = function(level, self.base.quantile(level).clamp(self.inner_low, self.inner_high))
            total, mass = total + (weight * values).sum(-3), mass + weight.sum(0)
        return (end - start) * total / mass

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        centre, (at_low, at_high) = self.median, self._masses

        def powers(y: Tensor) -> Tensor:
            excess = (y - centre).nan_to_num(posinf=0, neginf=0)  # a missing bound has no probability
            return torch.stack([excess, excess.square()])

        inside = self._integrate(lambda _, y: powers(y), at_low, 1 - at_high)
        first, second = inside + at_low * powers(self.low) + at_high * powers(self.high)
        return centre + first, (second - first.square()).clamp(min=0)

    @property
    def median(self) -> Tensor:
        return self.clamp(self.base.median)

    @property
    def mean(self) -> Tensor:
        return (self._moments[0] if self.has_density else self.base.mean).clamp(self.low, self.high)

    @property
    def variance(self) -> Tensor:
        return self._moments[1]

    def crps(self, y: Tensor) -> Tensor:
        """Twice the integral of the pinball loss over the levels, which is split where it has a kink."""

        def pinball(level: Tensor, quantile: Tensor) -> Tensor:
            gap = (y - quantile).nan_to_num(posinf=0, neginf=0)
            return gap * (level - (gap < 0).double())

        at_low, at_high = self._masses
        kink = self.base.cdf(y).clamp(at_low, 1 - at_high)
        inside = self._integrate(pinball, at_low, kink) + self._integrate(pinball, kink, 1 - at_high)
        return 2 * (inside + at_low * pinball(at_low / 2, self.low) + at_high * pinball(1 - at_high / 2, self.high))
