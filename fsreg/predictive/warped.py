from collections.abc import Sequence

import torch
from torch import Tensor

from fsreg.nn.warps import Warp
from fsreg.predictive.base import Predictive
from fsreg.predictive.gaussian import Gaussian

_REACH = 5.0  # latent deviations that the quadrature spans
_BULK = 2.5  # latent deviations between which it adds knots that are even in y
_POINTS_AT_ONCE = 1024


class Warped(Predictive):
    """The law of y = f(z; h), where z follows the Gaussian `latent` and f is the increasing `warp`.

    Args:
        context: The features h, `(tasks, points, features)`.
    """

    def __init__(self, latent: Gaussian, warp: Warp, context: Tensor) -> None:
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
        integrals = self._integrate(y)
        self._moments = integrals[:2]  # the quadrature is the costly part, and scoring wants the mean next
        return integrals[2]

    def _mean_and_variance(self) -> Tensor:
        if self._moments is None:
            self._moments = self._integrate(None)
        return self._moments

    def _integrate(self, y: Tensor | None) -> Tensor:
        """The mean, the variance and, if there is a `y`, its CRPS, stacked."""
        shape = self.latent.mean.shape
        columns = (self.latent.mean, self.latent.std, self.latent.mean if y is None else y.expand(shape), self.context)
        pieces = []
        for *latent, target, context in zip(*(c.flatten(0, 1).split(_POINTS_AT_ONCE) for c in columns), strict=True):
            u, values, weights = _gauss_legendre(*self._knots(*latent, context=context))
            mean = (weights * values).sum(-1)
            integrals = [mean, (weights * (values - mean[:, None]).square()).sum(-1)]
            if y is not None:
                excess = values - target[:, None]
                integrals.append(2 * (weights * excess * ((excess > 0).double() - torch.special.ndtr(u))).sum(-1))
            pieces.append(torch.stack(integrals))
        return torch.cat(pieces, 1).unflatten(1, shape)

    def _knots(self, mean: Tensor, std: Tensor, *, context: Tensor) -> tuple[Tensor, Tensor]:
        """Sorted pairs (u, y) on the curve y = f(mean + std u), each `(points, knots)`.

        Between two peaks f nearly jumps, and knots that are even in u would straddle the jump. So half of them
        are even in y.
        """
        even = torch.linspace(0, 1, self.warp.knots, dtype=mean.dtype, device=mean.device)[:, None]
        u = torch.cat([_REACH * (2 * even - 1), even.new_tensor([[-_BULK], [_BULK]])]).expand(-1, len(mean))
        y = self.warp.to_target(mean + std * u, context)
        between = torch.lerp(y[-2], y[-1], even[1:-1])
        u_between = (self.warp.to_latent(between, context)[0] - mean) / std
        # f increases, so sorting each alone keeps the pairs
        return torch.cat([u, u_between]).T.sort().values, torch.cat([y, between]).T.sort().values


def _gauss_legendre(u: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Nodes, values and weights for E y(u) with u ~ N(0, 1), where y is linear between the knots."""
    fractions = (0.5 - 0.5 / 3**0.5, 0.5 + 0.5 / 3**0.5)
    nodes, values = (torch.cat([knots[:, :-1].lerp(knots[:, 1:], f) for f in fractions], 1) for knots in (u, y))
    weights = u.diff().repeat(1, 2) * torch.exp(-0.5 * nodes**2)
    return nodes, values, weights / weights.sum(-1, keepdim=True)
