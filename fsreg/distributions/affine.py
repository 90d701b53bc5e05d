from collections.abc import Sequence

import torch
from torch import Tensor

from fsreg.distributions.base import Predictive


class Affine(Predictive):
    """The distribution of `shift + scale * y`, where `y` follows `base`. Both are scalars or `(tasks, 1)`."""

    def __init__(self, base: Predictive, shift: Tensor | float, scale: Tensor | float) -> None:
        self.base, self.shift, self.scale = base, shift, torch.as_tensor(scale, dtype=torch.float64)
        self.has_density, self.has_joint = base.has_density, base.has_joint

    def _forward(self, y: Tensor) -> Tensor:
        return self.shift + self.scale * y.double()

    def _inverse(self, y: Tensor) -> Tensor:
        return (y.double() - self.shift) / self.scale

    @property
    def mean(self) -> Tensor:
        return self._forward(self.base.mean)

    @property
    def median(self) -> Tensor:
        return self._forward(self.base.median)

    @property
    def variance(self) -> Tensor:
        return self.scale**2 * self.base.variance

    def quantile(self, level: float | Tensor) -> Tensor:
        return self._forward(self.base.quantile(level))

    def cdf(self, y: Tensor) -> Tensor:
        return self.base.cdf(self._inverse(y))

    def log_prob(self, y: Tensor) -> Tensor:
        return self.base.log_prob(self._inverse(y)) - self.scale.log()

    def crps(self, y: Tensor) -> Tensor:
        return self.scale * self.base.crps(self._inverse(y))

    def joint_log_prob(self, y: Tensor, mask: Tensor | None = None) -> Tensor:
        points = y.shape[-1] if mask is None else mask.sum(-1)
        return self.base.joint_log_prob(self._inverse(y), mask) - points * self.scale.log().squeeze()

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._forward(self.base.sample(shape))


def unwrap(distribution: Predictive) -> tuple[Predictive, Tensor | float, Tensor | float]:
    """The innermost `base` of a distribution, and the shift and scale that lead from it to the outermost."""
    if not hasattr(distribution, "base"):
        return distribution, 0.0, 1.0
    base, shift, scale = unwrap(distribution.base)
    if isinstance(distribution, Affine):
        shift, scale = distribution.shift + distribution.scale * shift, distribution.scale * scale
    return base, shift, scale
