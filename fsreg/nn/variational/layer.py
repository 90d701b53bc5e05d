"""The sparse variational GP layer."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.distributions.linalg import cholesky
from fsreg.nn.kernels import Kernel
from fsreg.nn.variational.starts import k_means, softplus_parameter

JITTER = 1e-6


def identity_like(matrices: Tensor) -> Tensor:
    return torch.eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


class Marginals(NamedTuple):
    """A layer's outputs: `mean` is `(..., groups, width)`, `variance` `(..., groups)`, and `kl` that of the layer."""

    mean: Tensor
    variance: Tensor
    kl: Tensor


class SparseLayer(nn.Module):
    """`groups` × `width` independent zero-mean GPs, with a Gaussian q over their values at shared inducing inputs.

    The GPs of a group share q's covariance. The kernel gives one matrix for all groups, or one for each.

    Args:
        spread: q's covariance starts as `spread`² I.
        whiten: Whether q is over L⁻¹u, with L Lᵀ the prior covariance of the values u, and not over u itself.
    """

    def __init__(
        self,
        kernel: Kernel,
        *,
        features: int,
        inducing: int,
        groups: int = 1,
        width: int = 1,
        spread: float = 1.0,
        whiten: bool = True,
    ) -> None:
        super().__init__()
        self.kernel, self.whiten, self.jitter = kernel, whiten, JITTER
        self.inducing = nn.Parameter(torch.randn(inducing, features, dtype=torch.float64))
        self.mean = nn.Parameter(torch.zeros(groups, inducing, width, dtype=torch.float64))
        self.lower = nn.Parameter(torch.zeros(groups, inducing, inducing, dtype=torch.float64))
        self.raw_diagonal = softplus_parameter(spread, groups, inducing)

    @torch.no_grad()
    def initialize(self, x: Tensor, values: Tensor | None = None) -> None:
        """Spread the inducing inputs over `x`. The GPs start near `values`, `(groups, width)`, or at zero."""
        self.inducing.copy_(k_means(x, len(self.inducing)))
        if values is not None:
            self.mean.copy_(values[:, None])
            if self.whiten:
                factor = self._factor(self.kernel(self.inducing, self.inducing))
                self.mean.copy_(torch.linalg.solve_triangular(factor, self.mean, upper=False))

    def _factor(self, prior: Tensor) -> Tensor:
        return cholesky(prior.add(identity_like(prior), alpha=self.jitter))

    def forward(self, x: Tensor) -> Marginals:
        """At `x`, `(..., features)`. One factorisation serves the moments and the KL."""
        points, (groups, size, width) = x.flatten(0, -2), self.mean.shape
        prior, cross = self.kernel(self.inducing, torch.cat([self.inducing, points])).split([size, len(points)], -1)
        factor, diagonal = self._factor(prior), F.softplus(self.raw_diagonal)
        mean, root = self.mean, self.lower.tril(-1).diagonal_scatter(diagonal, dim1=-2, dim2=-1)
        if not self.whiten:
            mean, root = (torch.linalg.solve_triangular(factor, part, upper=False) for part in (mean, root))
            diagonal = root.diagonal(dim1=-2, dim2=-1)
        kl = 0.5 * mean.square().sum() + width * (0.5 * (root.square().sum() - groups * size) - diagonal.log().sum())

        # Inverting the small factor first makes everything that grows with the points a matrix product.
        identity = identity_like(prior)
        projection = torch.linalg.solve_triangular(factor, identity, upper=False) @ cross
        explained = (projection * (torch.baddbmm(identity, root, root.mT, beta=-1) @ projection)).sum(-2)
        variance = (self.kernel.diagonal(points) + explained).clamp(min=0)
        shape = (*x.shape[:-1], groups)
        return Marginals((mean.mT @ projection).permute(2, 0, 1).reshape(*shape, width), variance.T.reshape(shape), kl)
