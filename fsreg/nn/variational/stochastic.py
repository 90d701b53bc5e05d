"""The doubly stochastic form: any depth, any kernel on the latent space, and minibatches."""

from typing import Any

import torch
from torch import Tensor, nn

from fsreg.distributions.linalg import LOG_2PI
from fsreg.episodes import Points
from fsreg.nn.kernels import Stationary, build_kernel
from fsreg.nn.regressor import Posterior
from fsreg.nn.variational.base import NUMBERS_A_POINT, LatentGP
from fsreg.nn.variational.layer import SparseLayer
from fsreg.nn.variational.maps import LatentMap
from fsreg.nn.variational.starts import check_positive
from fsreg.pieces import in_pieces

PREDICTION_DRAWS = 64


class StochasticGP(LatentGP):
    """The output GP keeps an explicit q(u), and the latent points are drawn.

    Args:
        kernel: The output GP's.
        draws: Draws of each latent point in a training step.
        unit_lengthscale: Whether to hold a stationary kernel's lengthscale at 1, so that the map alone sets the scale.
    """

    conditions_on_support = False
    fixed_noise: Tensor

    def __init__(
        self, latent_map: LatentMap, kernel: nn.Module, *, draws: int, unit_lengthscale: bool = False, **options: Any
    ) -> None:
        super().__init__(latent_map, **options)
        check_positive(draws=draws)
        self.unbuilt, self.draws, self.unit_lengthscale = [kernel], draws, unit_lengthscale

    def build_output(self, inducing: int) -> None:
        depth, width = self.map.depth, self.map.width
        kernel = build_kernel(self.unbuilt[0], width)
        if self.unit_lengthscale and isinstance(kernel, Stationary):
            kernel.log_lengthscale.requires_grad_(False).zero_()
        self.output = SparseLayer(kernel, features=width, inducing=inducing)
        self.prediction_draws = PREDICTION_DRAWS if depth else 1
        # Every query point takes the same quasi-random draws, so its prediction depends on nothing but itself.
        sobol = torch.quasirandom.SobolEngine(max(depth, 1) * width, scramble=True, seed=0)
        noise = torch.special.ndtri(sobol.draw(PREDICTION_DRAWS, dtype=torch.float64)).view(-1, 1, 1, sobol.dimension)
        self.register_buffer("fixed_noise", torch.stack(noise.split(width, -1))[:depth])

    def initialize_output(self, h: Tensor) -> None:
        self.output.initialize(h)

    def _given(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean and variance of f for each draw, `(draws, tasks, points)`, and the KL of all layers.

        Args:
            noise: Standard normal draws, `(depth, draws, 1, points or 1, latent)`.
        """
        latent, map_kl = self.map(features, noise[:-1])
        mean, variance, kl = self.output(latent.draw(noise[-1]) if len(noise) else latent.mean[None])
        return mean[..., 0, 0], variance[..., 0], map_kl + kl

    def data_term(self, features: Tensor, z: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        def squared_errors(piece: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
            noise = z.new_empty(self.map.depth, self.draws, 1, piece.shape[1], self.map.width).normal_()
            mean, variance, kl = self._given(piece, noise)
            return ((targets - mean).square() + variance).mean(0), kl.view(1, 1)

        # Validation sees every training row at once, however small the minibatches are.
        errors, kl = in_pieces(squared_errors, features, z, numbers_each=1 if self.training else NUMBERS_A_POINT, dim=1)
        terms = -0.5 * (LOG_2PI + self.noise.log() + errors / self.noise)
        return (terms if mask is None else terms.where(mask, 0)).sum(-1), kl[0, 0]

    def output_covariance(self, h: Tensor) -> Tensor:
        return self.output.kernel(h, h)

    def absorb(self, support: Points) -> Posterior:
        return {}

    def moments(self, posterior: Posterior, features: Tensor) -> tuple[Tensor, Tensor]:
        means, variances, _ = self._given(features, self.fixed_noise)
        mean = means.mean(0)
        return mean, (variances + (means - mean).square()).mean(0)
