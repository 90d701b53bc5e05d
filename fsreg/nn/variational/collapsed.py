"""The closed form: the output GP has the squared-exponential kernel, and its q(u) is optimised out for each task."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.distributions.linalg import LOG_2PI, cholesky
from fsreg.episodes import Points
from fsreg.nn.gp import task_scale
from fsreg.nn.kernels import squared_exponential
from fsreg.nn.regressor import Posterior
from fsreg.nn.variational.base import NUMBERS_A_POINT, LatentGP
from fsreg.nn.variational.layer import JITTER, identity_like
from fsreg.nn.variational.psi import Latent, psi1, psi2_inner, psi2_sum
from fsreg.nn.variational.starts import k_means, softplus_parameter
from fsreg.pieces import piece_size

_DEGREES = 3.0


class CollapsedGP(LatentGP):
    """f = σ_f g(h), with g ~ GP(0, exp(−½‖h − h′‖²)) and inducing values u = g(Z) of prior covariance K.

    With A = σ²K + Ψ2, r = Ψ1ᵀz and β = A⁻¹r, the best q(u) is N(Kβ, σ²K A⁻¹K).
    """

    jitter = JITTER

    def build_output(self, inducing: int) -> None:
        self.inducing = nn.Parameter(torch.randn(inducing, self.map.width, dtype=torch.float64))
        self.raw_scale = softplus_parameter(1.0)

    def initialize_output(self, h: Tensor) -> None:
        self.inducing.copy_(k_means(h, len(self.inducing)))

    @property
    def scale(self) -> Tensor:
        """σ_f."""
        return F.softplus(self.raw_scale)

    def _prior(self) -> Tensor:
        prior = squared_exponential(torch.cdist(self.inducing, self.inducing))
        return prior.add(identity_like(prior), alpha=self.jitter)

    def _statistics(self, latent: Latent, z: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """r, `(tasks, inducing, 1)`, and Ψ2, `(tasks, inducing, inducing)`. `z` is zero at padding."""
        scale = self.scale
        projected = (z[:, None] @ psi1(latent, self.inducing)).mT
        return scale * projected, scale.square() * psi2_sum(latent, self.inducing, mask)

    def data_term(self, features: Tensor, z: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        latent, kl = self.map(features)
        count, noise = z.shape[1] if mask is None else mask.sum(-1).double(), self.noise
        projected, psi2 = self._statistics(latent, z, mask)
        misfit = z.square().sum(-1) + count * self.scale.square()
        collapsed = _CollapsedTerms.apply(self._prior(), psi2 / noise, projected / noise)
        return collapsed - 0.5 * (count * (LOG_2PI + noise.log()) + misfit / noise), kl

    def output_covariance(self, h: Tensor) -> Tensor:
        return self.scale.square() * squared_exponential(torch.cdist(h, h))

    def absorb(self, support: Points) -> Posterior:
        """β, and the matrix B = σ²A⁻¹ − K⁻¹ + ββᵀ whose inner product with a point's Ψ2 gives E f² − σ_f²."""
        prior, noise, at_once = self._prior(), self.noise, piece_size(len(support.y) * NUMBERS_A_POINT, support.y)
        projected, precision = prior.new_zeros(len(support.y), len(prior), 1), prior
        squares = prior.new_zeros(len(support.y), 1)
        for start in range(0, support.size, at_once):
            points = support.columns(slice(start, start + at_once))
            features = self.encode(points.x)
            z = points.masked(self.latent(points.y, self.faded(features, points.x)))
            r, psi2 = self._statistics(self.map(features)[0], z, points.mask)
            squares = squares + z.square().sum(1, keepdim=True) / noise
            projected, precision = projected + r / noise, precision + psi2 / noise
        factor = cholesky(precision)
        weights = torch.cholesky_solve(projected, factor)
        second_moment = _inverse(factor) - _inverse(cholesky(prior)) + weights * weights.mT
        posterior = {"weights": weights, "second_moment": second_moment}
        if self.robust:
            unexplained = squares - (projected * weights).sum(1)
            posterior["task_scale"] = task_scale(unexplained, support.present.sum(1, keepdim=True), _DEGREES)
        return posterior

    def moments(self, posterior: Posterior, features: Tensor) -> tuple[Tensor, Tensor]:
        latent, scale = self.map(features)[0], self.scale
        mean = scale * (psi1(latent, self.inducing) @ posterior["weights"])[..., 0]
        second_moment = scale.square() * (1 + psi2_inner(latent, self.inducing, posterior["second_moment"]))
        return mean, second_moment - mean.square()


def _inverse(factor: Tensor) -> Tensor:
    """(L Lᵀ)⁻¹. Unlike `torch.cholesky_inverse`, this never waits for the device."""
    inverse = torch.linalg.solve_triangular(factor, identity_like(factor), upper=False)
    return inverse.mT @ inverse


class _CollapsedTerms(torch.autograd.Function):
    """½ [log|K| − log|K + P| + bᵀ(K + P)⁻¹b + tr(K⁻¹P)] for each task, where P = Ψ2/σ² and b = r/σ².

    Its derivatives are a few products of the two inverses, much cheaper than autograd's way through Cholesky factors.
    """

    @staticmethod
    def forward(context: Any, prior: Tensor, psi2: Tensor, projected: Tensor) -> Tensor:
        factors = cholesky(torch.cat([prior[None], prior + psi2]))
        inverses, half_log_determinants = _inverse(factors), factors.diagonal(dim1=1, dim2=2).log().sum(1)
        whitened = torch.linalg.solve_triangular(factors[1:], projected, upper=False)
        weights = torch.linalg.solve_triangular(factors[1:].mT, whitened, upper=True)
        context.save_for_backward(inverses, psi2, weights)
        fit = whitened.square().sum((1, 2)) + (inverses[0] * psi2).sum((1, 2))
        return half_log_determinants[0] - half_log_determinants[1:] + 0.5 * fit

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        inverses, psi2, weights = context.saved_tensors
        gradient, prior_inverse = gradient[:, None, None], inverses[0]
        by_psi2 = 0.5 * gradient * (prior_inverse - inverses[1:] - weights * weights.mT)
        by_prior = by_psi2.sum(0) - 0.5 * prior_inverse @ (gradient * psi2).sum(0) @ prior_inverse
        return by_prior, by_psi2, gradient * weights
