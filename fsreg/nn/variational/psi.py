"""Psi statistics: expectations of κ(h, z) = exp(−½‖h − z‖²) over a Gaussian latent point h.

Each statistic is the exponential of an inner product between features of h and features of z. So it takes one matrix
product whatever the latent width, and no array of shape `(points, inducing, inducing, latent)` is ever built.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fsreg.pieces import piece_size

LOG2_E = math.log2(math.e)  # exp2 is several times faster than exp on some CPUs
KEPT_ENTRIES = 2**21  # up to this many are one block, which is kept for the backward pass


class Latent(NamedTuple):
    """Latent points with independent Gaussian coordinates. Both parts are `(tasks, points, latent)`."""

    mean: Tensor
    variance: Tensor

    def draw(self, noise: Tensor) -> Tensor:
        """The points that belong to standard normal `noise`."""
        return self.mean + (self.variance + 1e-24).sqrt() * noise  # the root has no slope at zero


def psi1(latent: Latent, inducing: Tensor) -> Tensor:
    """E κ(h, z) for each point and each of the inducing inputs `(inducing, latent)`: `(tasks, points, inducing)`."""
    return (_point_features(latent, power=1) @ _centre_features(inducing).mT).exp2()


def psi2_sum(latent: Latent, inducing: Tensor, mask: Tensor | None = None) -> Tensor:
    """Ψ2 = Σ_points E κ(h, z) κ(h, z′), `(tasks, inducing, inducing)`, leaving out points where `mask` is False."""
    pairs = _Pairs.of(inducing)
    points = _point_features(latent, power=2)
    if mask is not None:
        points = torch.cat([points[..., :1].where(mask[..., None], -1e4), points[..., 1:]], -1)
    return pairs.unpack(_ExponentialSum.apply(points, pairs.features))


def psi2_inner(latent: Latent, inducing: Tensor, weights: Tensor) -> Tensor:
    """Σ_jk weights[j, k] E κ(h, z_j) κ(h, z_k) at each point, `(tasks, points)`, for symmetric `weights`."""
    pairs = _Pairs.of(inducing)
    packed = pairs.pack(weights)[..., None]
    blocks = _exponential_blocks(_point_features(latent, power=2), pairs.features)
    return torch.cat([block @ packed for block in blocks], 1).squeeze(-1)


def _point_features(latent: Latent, *, power: int) -> Tensor:
    """φ such that log E κ(h, z)^power = φ · (1, z, z²), `(tasks, points, 2 latent + 1)`."""
    spread = 1 + power * latent.variance
    precision = power / spread
    slope = latent.mean * precision
    constant = -0.5 * (latent.mean * slope + spread.log()).sum(-1, keepdim=True)
    return torch.cat([constant, slope, -0.5 * precision], -1)


def _centre_features(centres: Tensor) -> Tensor:
    return LOG2_E * torch.cat([torch.ones_like(centres[:, :1]), centres, centres.square()], -1)


class _Pairs(NamedTuple):
    """The pairs j ≤ k of inducing inputs. κ(h, z_j) κ(h, z_k) = overlap · κ(h, midpoint)²."""

    first: Tensor
    second: Tensor
    overlap: Tensor
    features: Tensor
    size: int

    @staticmethod
    def of(inducing: Tensor) -> "_Pairs":
        size = len(inducing)
        first, second = torch.triu_indices(size, size, device=inducing.device)
        a, b = inducing.index_select(0, first), inducing.index_select(0, second)
        overlap = (-0.25 * (a - b).square().sum(-1)).exp()
        return _Pairs(first, second, overlap, _centre_features(0.5 * (a + b)), size)

    def pack(self, matrices: Tensor) -> Tensor:
        """Each pair's weight in a sum over all entries of symmetric `matrices`, `(tasks, pairs)`."""
        return matrices[:, self.first, self.second] * self.overlap * (1 + (self.first != self.second))

    def unpack(self, sums: Tensor) -> Tensor:
        """Symmetric matrices from the sums at the midpoints, `(tasks, pairs)`."""
        position = self.first.new_empty(self.size, self.size)
        position[self.first, self.second] = position[self.second, self.first] = torch.arange(
            len(self.first), device=sums.device
        )
        return (sums * self.overlap).index_select(1, position.flatten()).unflatten(1, position.shape)


def _is_kept(points: Tensor, centres: Tensor) -> bool:
    return points.shape[:2].numel() * len(centres) <= KEPT_ENTRIES


def _exponential_blocks(points: Tensor, centres: Tensor) -> Iterator[Tensor]:
    """2^(points · centres) for consecutive runs of points, each `(tasks, run, centres)`."""
    columns, length = centres.mT.contiguous(), max(piece_size(2 * len(points) * len(centres), points), 16)
    for run in [points] if _is_kept(points, centres) else points.split(length, 1):
        yield (run @ columns).exp2_()


class _ExponentialSum(torch.autograd.Function):
    """Σ_points 2^(points · centres), `(tasks, centres)`, where the first feature of every centre is a constant.

    Past `KEPT_ENTRIES` the backward pass recomputes the exponentials, so memory does not grow as points × centres.
    """

    @staticmethod
    def forward(context: Any, points: Tensor, centres: Tensor) -> Tensor:
        # One product gives the sum (first row) and its derivatives by the centres' other features.
        factors = torch.cat([torch.ones_like(points[..., :1]), points[..., 1:]], -1).mT
        moments = points.new_zeros(len(points), *centres.mT.shape)
        context.blocks, start = [], 0
        for block in _exponential_blocks(points, centres):
            moments.baddbmm_(factors[..., start : start + block.shape[1]], block)
            start += block.shape[1]
            if _is_kept(points, centres):
                context.blocks.append(block)
        context.save_for_backward(points, centres, moments)
        return moments[:, 0].clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        points, centres, moments = context.saved_tensors
        weights = gradient[:, None] / LOG2_E
        weighted = weights * centres.mT.contiguous()
        blocks = context.blocks or _exponential_blocks(points, centres)
        return torch.cat([weighted @ block.mT for block in blocks], -1).mT, (weights * moments).sum(0).mT
