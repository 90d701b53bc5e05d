from collections.abc import Sequence

import torch
from torch import Tensor

from fsreg.predictive.base import Predictive


class Affine(Predictive):
    """The law of `shift + scale * y`, where `y` follows `base`. Both are scalars or `(tasks, 1)`."""

    def __init__(self, base: Predictive, shift: Tensor | float, scale: Tensor | float) -> None:
        self.base, self.shift, self.scale = base, shift, torch.as_tensor(scale, dtype=torch.float64)
        self.has_density, self.has_joint = base.has_density, base.has_joint

    def flattened(self) -> "Affine":
        """The same law, as one map of a base that is not itself affine."""
        if not isinstance(self.base, Affine):
            return self
        inner = self.base.flattened()
        return Affine(inner.base, self.shift + self.scale * inner.shift, self.scale * inner.scale)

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
