"""The hidden layers of a Thin and Deep GP: h = W(·) x, where the entries of W are GPs."""

import math
from collections.abc import Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.nn.kernels import Kernel, squared_exponential
from fsreg.nn.regressor import DataSummary
from fsreg.nn.variational.layer import Marginals, SparseLayer
from fsreg.nn.variational.maps import HIDDEN_INDUCING, LatentMap, latent_width
from fsreg.nn.variational.psi import Latent
from fsreg.nn.variational.starts import check_positive, count_inducing, principal_directions, softplus_parameter

_FEWEST_LATENT_ON_EPISODES = 4


class RowKernels(Kernel):
    """k_q(a, b) = s_q exp(−½ Σ_d (a_d − b_d)² / ℓ_qd²) for each row q of W, `(rows, n, m)`."""

    def __init__(self, *, rows: int, features: int, variance: float) -> None:
        super().__init__()
        self.raw_variance = softplus_parameter(variance, rows)
        self.raw_lengthscale = softplus_parameter(math.sqrt(features / 2), rows, features)

    @property
    def variance(self) -> Tensor:
        return F.softplus(self.raw_variance)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        lengthscale = F.softplus(self.raw_lengthscale)[:, None]
        return self.variance[:, None, None] * squared_exponential(torch.cdist(a / lengthscale, b / lengthscale))

    def diagonal(self, a: Tensor) -> Tensor:
        return self.variance[:, None].expand(-1, len(a))


class Deformation(LatentMap):
    """h⁽ᵗ⁾ = W⁽ᵗ⁾(h⁽ᵗ⁻¹⁾) x, from h⁽⁰⁾ = x. Every layer multiplies the original x; only W's argument is composed.

    The options are those of `fsreg.TDGP`.
    """

    def __init__(
        self,
        *,
        latent: int | None,
        inducing: int | None,
        depth: int,
        bias: bool,
        whiten: bool,
        start_scale: float,
        start_spread: float,
    ) -> None:
        super().__init__()
        check_positive(depth=depth, start_scale=start_scale, start_spread=start_spread)
        self.latent, self.inducing, self.depth, self.bias, self.whiten = latent, inducing, depth, bias, whiten
        self.start_scale, self.start_spread = start_scale, start_spread

    def build(self, features: int, data: DataSummary) -> None:
        # Tasks can share structure that no space as narrow as the input holds: a period needs a circle.
        default = features if data.single_task else max(features, _FEWEST_LATENT_ON_EPISODES)
        self.width = latent_width(self.latent, default)
        inducing = count_inducing(self.inducing, HIDDEN_INDUCING, data, option="hidden_inducing")
        # ‖x‖² grows with the features and ‖h‖² with the rows, so W's entries shrink to keep latent distances alike.
        self.entry_variance = 4 / (max(features, 2) * max(self.width, 2))
        self.layers = nn.ModuleList(
            SparseLayer(
                RowKernels(rows=self.width, features=inputs, variance=self.entry_variance),
                features=inputs,
                inducing=inducing,
                groups=self.width,
                width=features + self.bias,
                spread=self.start_spread,
                whiten=self.whiten,
            )
            for inputs in [features] + [self.width] * (self.depth - 1)
        )

    def initialize(self, x: Tensor) -> None:
        """Start each W as a constant: a multiple of the principal directions of `x`."""
        directions = self.start_scale * math.sqrt(2 / max(self.width, 2)) * principal_directions(x, self.width)
        for index, layer in enumerate(cast(Sequence[SparseLayer], self.layers)):
            layer.initialize(x @ directions.T if index else x, F.pad(directions, (0, int(self.bias))))
            # Rows beyond the features would repeat the others, so they start as draws from the prior.
            layer.mean.data[x.shape[-1] :].normal_(std=self.start_scale)

    @property
    def row_variances(self) -> Tensor:
        """The prior variance s_q of each row of the last W. A row whose variance has vanished is switched off."""
        return cast(RowKernels, self.layers[-1].kernel).variance

    def weights(self, x: Tensor, noise: Sequence[Tensor] = ()) -> Marginals:
        """The last W at each point, and the KL of all layers."""
        first, *others = self.layers
        weights = first(x)
        for index, layer in enumerate(others):
            latent = self.multiply(weights, x)
            mean, variance, kl = layer(latent.draw(noise[index]) if len(noise) else latent.mean)
            weights = Marginals(mean, variance, weights.kl + kl)
        return weights

    def multiply(self, weights: Marginals, x: Tensor) -> Latent:
        """h = W x, whose coordinates are independent Gaussians."""
        x = F.pad(x, (0, 1), value=1.0) if self.bias else x
        return Latent((weights.mean * x[..., None, :]).sum(-1), weights.variance * x.square().sum(-1, keepdim=True))

    def forward(self, x: Tensor, noise: Sequence[Tensor] = ()) -> tuple[Latent, Tensor]:
        weights = self.weights(x, noise)
        return self.multiply(weights, x), weights.kl
