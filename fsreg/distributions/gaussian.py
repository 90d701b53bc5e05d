import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from fsreg.distributions.base import Predictive
from fsreg.distributions.linalg import factorize, joint_log_density, log_density
from fsreg.errors import InputError
from fsreg.limits import MAX_POINTS


class Gaussian(Predictive):
    """Gaussian marginals, noise included.

    Args:
        covariance: Computes the joint covariance, `(tasks, points, points)`, for the few calls that need it.
    """

    def __init__(self, mean: Tensor, variance: Tensor, covariance: Callable[[], Tensor] | None = None) -> None:
        self._mean, self._variance, self._covariance = mean, variance, covariance
        self.has_joint = covariance is not None

    @property
    def mean(self) -> Tensor:
        return self._mean

    @property
    def variance(self) -> Tensor:
        return self._variance

    def covariance(self) -> Tensor:
        if self._covariance is None:
            raise InputError("this model has no joint distribution over its query points")
        if (points := self.mean.shape[-1]) > MAX_POINTS:
            raise InputError(f"a joint distribution over {points:,} query points is past the limit of {MAX_POINTS:,}")
        return self._covariance()

    def widened(self, factor: Tensor, noise: Tensor | None = None) -> "Gaussian":
        """With its covariances times `factor`, `(tasks, 1)`, and then independent `noise` of this variance."""
        covariance = partial(self._widened_covariance, factor, noise) if self.has_joint else None
        return Gaussian(self.mean, factor * self.variance + (0 if noise is None else noise), covariance)

    def _widened_covariance(self, factor: Tensor, noise: Tensor | None) -> Tensor:
        covariance = factor[..., None] * self.covariance()
        return covariance if noise is None else covariance + noise.diag_embed()

    def quantile(self, level: float | Tensor) -> Tensor:
        level = torch.as_tensor(level, dtype=self.mean.dtype, device=self.mean.device)
        return self.mean + self.std * torch.special.ndtri(level)

    def cdf(self, y: Tensor) -> Tensor:
        return torch.special.ndtr((y - self.mean) / self.std)

    def log_prob(self, y: Tensor) -> Tensor:
        std = self.std
        return log_density((y - self.mean) / std, std)

    def log_mass(self, low: Tensor, high: Tensor) -> Tensor:
        """log P(low < y < high), which keeps its digits far out in either tail."""
        std = self.std
        distance, half_width = ((low + high) / 2 - self.mean).abs() / std, (high - low) / (2 * std)
        near, far = (torch.special.log_ndtr(side * half_width - distance) for side in (1, -1))
        return near + (far - near).clamp(max=-1e-12).expm1().neg().log()

    def crps(self, y: Tensor) -> Tensor:
        u = (y - self.mean) / self.std
        density = torch.exp(-0.5 * u**2) / math.sqrt(2 * math.pi)
        return self.std * (u * (2 * torch.special.ndtr(u) - 1) + 2 * density - 1 / math.sqrt(math.pi))

    def joint_log_prob(self, y: Tensor, mask: Tensor | None = None) -> Tensor:
        return joint_log_density(self.covariance(), y - self.mean, mask)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        noise = self.mean.new_empty(*shape, *self.mean.shape).normal_()
        if not self.has_joint:
            return self.mean + self.std * noise
        return self.mean + torch.einsum("tij,...tj->...ti", factorize(self.covariance()), noise)
