from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from fsreg.distributions.base import Predictive
from fsreg.distributions.gaussian import Gaussian
from fsreg.pieces import in_pieces

_REACH = 5.0  # latent deviations that the quadrature spans
_BULK = 2.5  # latent deviations between which it adds knots that are even in y


class Transform(Protocol):
    """What a distribution needs of a warp. `fsreg.nn.warps.Warp` describes each part."""

    knots: int

    def to_latent(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]: ...

    def to_target(self, z: Tensor, context: Tensor) -> Tensor: ...

    def roughly(self, values: Tensor, context: Tensor, *, to_latent: bool) -> Tensor: ...


class Warped(Predictive):
    """The distribution of y = f(z; h), where z follows the Gaussian `latent` and f is the increasing `warp`.

    Args:
        context: The features h, `(tasks, points, features)`.
    """

    def __init__(self, latent: Gaussian, warp: Transform, context: Tensor) -> None:
        self.latent, self.warp, self.context = latent, warp, context
        self.has_joint = latent.has_joint
        self._moments: Tensor | None = None

    @property
    def mean(self) -> Tensor:
        return self._mean_and_variance()[0]

    @property
    def variance(self) -> Tensor:
        return self._mean_and_variance()[1]

    def quantile(self, level: float | Tensor) -> Tensor:
        return self.warp.to_target(self.latent.quantile(level), self.context)

    def cdf(self, y: Tensor) -> Tensor:
        return self.latent.cdf(self.warp.to_latent(y, self.context)[0])

    def log_prob(self, y: Tensor) -> Tensor:
        z, log_slope = self.warp.to_latent(y, self.context)
        return self.latent.log_prob(z) + log_slope

    def joint_log_prob(self, y: Tensor, mask: Tensor | None = None) -> Tensor:
        z, log_slope = self.warp.to_latent(y, self.context)
        return self.latent.joint_log_prob(z, mask) + (log_slope if mask is None else log_slope.where(mask, 0)).sum(-1)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.warp.to_target(self.latent.sample(shape), self.context)

    def crps(self, y: Tensor) -> Tensor:
        integrals = self._integrals(y)
        self._moments = integrals[:2]  # the quadrature is the costly part, and scoring wants the mean next
        return integrals[2]

    def _mean_and_variance(self) -> Tensor:
        if self._moments is None:
            self._moments = self._integrals()
        return self._moments

    def _integrals(self, *y: Tensor) -> Tensor:
        """The mean, the variance and the CRPS of each `y`, stacked."""
        shape = self.latent.mean.shape
        columns = (self.latent.mean, self.latent.std, self.context, *(one.expand(shape) for one in y))
        integrals = in_pieces(self._integrate, *(c.flatten(0, 1) for c in columns), numbers_each=8 * self.warp.knots)
        return integrals.T.unflatten(1, shape)

    def _integrate(self, latent_mean: Tensor, latent_std: Tensor, context: Tensor, *y: Tensor) -> Tensor:
        u, values, weights = _gauss_legendre(*self._knots(latent_mean, latent_std, context=context))
        mean = (weights * values).sum(-1, keepdim=True)
        terms = [2 * (values - one[:, None]) * ((values > one[:, None]).double() - torch.special.ndtr(u)) for one in y]
        return torch.stack([mean[:, 0], *((weights * term).sum(-1) for term in [(values - mean).square(), *terms])], 1)

    def _knots(self, mean: Tensor, std: Tensor, *, context: Tensor) -> tuple[Tensor, Tensor]:
        """Sorted pairs (u, y) on the curve y = f(mean + std u), each `(points, knots)`.

        Between two peaks f nearly jumps, and knots that are even in u would straddle the jump. So half of them
        are even in y.
        """
        even = torch.linspace(0, 1, self.warp.knots, dtype=mean.dtype, device=mean.device)[:, None]
        u = torch.cat([_REACH * (2 * even - 1), even.new_tensor([[-_BULK], [_BULK]])]).expand(-1, len(mean))
        y = self.warp.roughly(mean + std * u, context, to_latent=False)
        between = torch.lerp(y[-2], y[-1], even[1:-1])
        u_between = (self.warp.roughly(between, context, to_latent=True) - mean) / std
        # f increases, so sorting each alone keeps the pairs
        return torch.cat([u, u_between]).T.sort().values, torch.cat([y, between]).T.sort().values


def _gauss_legendre(u: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Nodes, values and weights for E y(u) with u ~ N(0, 1), where y is linear between the knots."""
    fractions = (0.5 - 0.5 / 3**0.5, 0.5 + 0.5 / 3**0.5)
    nodes, values = (torch.cat([knots[:, :-1].lerp(knots[:, 1:], f) for f in fractions], 1) for knots in (u, y))
    weights = u.diff().repeat(1, 2) * torch.exp(-0.5 * nodes**2)
    return nodes, values, weights / weights.sum(-1, keepdim=True)
