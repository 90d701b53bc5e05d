import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor

from fsreg.distributions.base import Predictive
from fsreg.pieces import piece_size

_SMALLEST_MASS = 1e-10  # below this, a difference of two cdfs has few digits left
_TAIL_GROWTH, _TAIL_PIECES = 1.25, 24


class Stepped(Predictive):
    """A target on the grid `origin + k step`: each value's mass under `base`, spread evenly over its step.

    Args:
        origin: A scalar or `(tasks, 1)`, as is `step`.
        reach: Sums take this many steps one by one on each side of the median, and then ever wider pieces.
    """

    def __init__(self, base: Predictive, origin: Tensor | float, step: Tensor | float, reach: int) -> None:
        self.base, self.origin, self.step, self.reach = base, origin, step, reach

    def _nearest(self, y: Tensor) -> Tensor:
        return self.origin + self.step * ((y - self.origin) / self.step).round()

    def _step_at(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The lower edge of the step that holds `y`, the cdf there, and the step's mass."""
        low = self._nearest(y) - self.step / 2
        below = self.base.cdf(low)
        return low, below, self.base.cdf(low + self.step) - below

    def log_prob(self, y: Tensor) -> Tensor:
        mass = self._step_at(y)[2]
        return (mass / self.step).log().where(mass > _SMALLEST_MASS, self.base.log_prob(y))

    def cdf(self, y: Tensor) -> Tensor:
        low, below, mass = self._step_at(y)
        return below + mass * ((y - low) / self.step).nan_to_num()

    def quantile(self, level: float | Tensor) -> Tensor:
        low, below, mass = self._step_at(self.base.quantile(level))
        return low + self.step * ((level - below) / mass).nan_to_num().clamp(0, 1)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        nearest = self._nearest(self.base.sample(shape))
        return nearest + self.step * (torch.rand_like(nearest) - 0.5)

    @cached_property
    def _centre(self) -> Tensor:
        return self._nearest(self.base.median)

    def _pieces(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Runs of edges, measured from `_centre`, and the cdf at them. Each run starts where the last one ended."""
        tail = [math.ceil(self.reach * _TAIL_GROWTH**power) + power for power in range(_TAIL_PIECES)]
        right = self._centre.new_tensor([*range(self.reach), *tail]) + 0.5
        offsets = torch.cat([-right.flip(0), right])[:, None, None]
        length = piece_size(self._centre.numel(), self._centre)
        for start in range(0, len(offsets) - 1, length):
            edges = self.step * offsets[start : start + length + 1]
            yield edges, self.base.cdf(self._centre + edges)

    @cached_property
    def _moments(self) -> tuple[Tensor, Tensor]:
        first = second = torch.zeros_like(self._centre)
        for edges, cdf in self._pieces():
            mass = cdf.diff(dim=0)
            first = first + (mass * (edges[:-1] + edges[1:]) / 2).sum(0)
            second = second + (mass * _mean_square(edges[:-1], edges[1:])).sum(0)
        return self._centre + first, second - first.square()

    @property
    def mean(self) -> Tensor:
        return self._moments[0]

    @property
    def variance(self) -> Tensor:
        return self._moments[1]

    def crps(self, y: Tensor) -> Tensor:
        """∫ (F(t) − [t ≥ y])² dt, as |y − centre|, which holds if all mass is at the centre, and a correction."""
        y = y - self._centre
        total = y.abs()
        for edges, cdf in self._pieces():
            low, high = edges[:-1], edges[1:]
            cut = y.clamp(low, high)
            at_cut = cdf[:-1].lerp(cdf[1:], (cut - low) / (high - low))
            left = (cut - low) * _mean_square(cdf[:-1], at_cut)
            right = (high - cut) * _mean_square(1 - at_cut, 1 - cdf[1:])
            total = total + (left + right - (cut - torch.zeros_like(low).clamp(low, high)).abs()).sum(0)
        return total


def _mean_square(start: Tensor, end: Tensor) -> Tensor:
    """Of a straight line between two values."""
    return (start.square() + start * end + end.square()) / 3
