import math

import torch
import torch.nn.functional as F
from torch import Tensor

from fsreg.distributions.base import Predictive


class Histogram(Predictive):
    """A density on [0, 1] that is constant in each of equal bins, so that it integrates to exactly 1.

    Args:
        logits: The bins' log masses up to a constant, `(tasks, points, bins)`.
    """

    def __init__(self, logits: Tensor) -> None:
        self.bins = logits.shape[-1]
        self.log_mass = logits.log_softmax(-1)

    @property
    def _centres(self) -> Tensor:
        return (torch.arange(self.bins).to(self.log_mass) + 0.5) / self.bins

    @property
    def _cumulative(self) -> Tensor:
        """The cdf at the bins' edges."""
        return F.pad(self.log_mass.exp().cumsum(-1), (1, 0))

    @property
    def mean(self) -> Tensor:
        return self.log_mass.exp() @ self._centres

    @property
    def variance(self) -> Tensor:
        return self.log_mass.exp() @ self._centres**2 - self.mean**2 + 1 / (12 * self.bins**2)

    def _bin(self, y: Tensor) -> Tensor:
        return (y * self.bins).clamp(0, self.bins - 1).long()

    def log_prob(self, y: Tensor) -> Tensor:
        return (_pick(self.log_mass, self._bin(y)) + math.log(self.bins)).where((y >= 0) & (y <= 1), -math.inf)

    def cdf(self, y: Tensor) -> Tensor:
        index = self._bin(y)
        inside = (y * self.bins - index).clamp(0, 1)
        return _pick(self._cumulative, index) + inside * _pick(self.log_mass, index).exp()

    def quantile(self, level: float | Tensor) -> Tensor:
        cumulative = self._cumulative
        level = torch.as_tensor(level, dtype=cumulative.dtype, device=cumulative.device)
        level = level + torch.zeros_like(cumulative[..., 0])
        by_point = level.reshape(-1, *level.shape[-2:]).movedim(0, -1).contiguous()
        index = torch.searchsorted(cumulative, by_point).movedim(-1, 0).reshape(level.shape).clamp(1, self.bins) - 1
        inside = (level - _pick(cumulative, index)) / _pick(self.log_mass, index).exp()
        return (index + inside.clamp(0, 1)) / self.bins

    def crps(self, y: Tensor) -> Tensor:
        mass, excess = self.log_mass.exp(), self._centres - y[..., None]
        return 2 * (mass * excess * ((excess > 0).double() - self._cumulative[..., 1:] + mass / 2)).sum(-1)


def _pick(table: Tensor, index: Tensor) -> Tensor:
    """Each point's entry of `table`, `(tasks, points, entries)`, broadcast against `index`."""
    shape = torch.broadcast_shapes(index.shape, table.shape[:-1])
    return table.expand(*shape, -1).gather(-1, index.expand(shape)[..., None])[..., 0]
