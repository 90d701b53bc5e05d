"""The simple models that stand beside a table's score."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fsreg.distributions import Gaussian
from fsreg.episodes import Episodes

_ITERATIONS = 25
_MOST_FEATURES = 300
_RIDGE = 1.0  # in standardised units, which keeps a rare category's effect finite


@dataclass
class MixedModel:
    """The linear mixed model y = xᵀβ + zᵀb + ε, where each task draws its own b ~ N(0, D), and ε ~ N(0, σ²).

    Both x and z start with a 1, so a task has its own level. Inputs and targets are standardised.

    Attributes:
        fixed: The features in x.
        random: The features in z, on which a task has its own slope.
    """

    fixed: Tensor
    random: list[int]
    coefficients: Tensor
    covariance: Tensor
    noise: Tensor

    @classmethod
    def fit(cls, x: Tensor, y: Tensor, task: Tensor, slope: int | None = None) -> Self:
        """Maximum likelihood, by expectation-maximisation on each task's sums of products.

        Args:
            x: `(rows, features)`. Of very many, those most correlated with `y` are used.
            task: Each row's task, `(rows,)`.
            slope: The feature with a random slope. By default the one that best follows `y` within tasks, if any does.
        """
        task, sizes = task.unique(return_inverse=True, return_counts=True)[1:]

        def by_task(values: Tensor) -> Tensor:
            return values.new_zeros(len(sizes), *values.shape[1:]).index_add_(0, task, values)

        strength = ((y - (by_task(y) / sizes)[task]) @ x).abs() * (x != x.amin(0)).logical_and(x != x.amax(0)).any(0)
        random = [slope] if slope is not None else [int(strength.argmax())] if (strength > 1e-6).any() else []
        fixed = (y @ x).abs().argsort(descending=True)[:_MOST_FEATURES]
        z, table = _with_ones(x[:, random]), torch.cat([_with_ones(x[:, fixed]), y[:, None]], 1)
        gram, zz = table.T @ table, by_task(z[:, :, None] * z[:, None])
        cross = torch.stack([by_task(column[:, None] * table) for column in z.T], 1)
        covariance, noise = 0.3 * torch.eye(z.shape[1]).to(y), y.new_tensor(0.3)
        for _ in range(_ITERATIONS):
            gain = _gain(covariance, zz, noise)
            whitened = gram - cross.flatten(0, 1).T @ (gain @ cross).flatten(0, 1)
            ridge = _RIDGE * noise * torch.eye(len(gram) - 1).to(y)
            coefficients = torch.linalg.solve(whitened[:-1, :-1] + ridge, whitened[:-1, -1])
            to_residual = F.pad(-coefficients, (0, 1), value=1.0)
            projected = (cross @ to_residual)[..., None]
            effects = gain @ projected
            moments = effects * effects.mT + noise * gain
            squares = to_residual @ gram @ to_residual - 2 * (effects * projected).sum() + (zz * moments).sum()
            covariance, noise = moments.mean(0), (squares / len(y)).clamp(min=1e-12)
        return cls(fixed, random, coefficients, covariance, noise)

    def predict(self, episodes: Episodes) -> Gaussian:
        support, query = episodes.support, episodes.query
        z, query_z = (
            _with_ones(support.x[..., self.random]) * support.present[..., None],
            _with_ones(query.x[..., self.random]),
        )
        gain = _gain(self.covariance, z.mT @ z, self.noise)
        effects = gain @ z.mT @ (support.y - self._level(support.x))[..., None]
        variance = self.noise * (1 + (query_z @ gain * query_z).sum(-1))
        return Gaussian(self._level(query.x) + (query_z @ effects)[..., 0], variance)

    def _level(self, x: Tensor) -> Tensor:
        return _with_ones(x[..., self.fixed]) @ self.coefficients


def support_mean(episodes: Episodes, within: float) -> Gaussian:
    """The support's mean, for standardised targets whose variance `within` a task is known."""
    support, shape = episodes.support, episodes.query.y.shape
    variance = torch.where(support.present.any(-1), within * (1 + 1 / support.present.sum(-1).double()), 1.0)
    return Gaussian(support.average(support.y)[:, None].expand(shape), variance[:, None].expand(shape))


def _gain(covariance: Tensor, zz: Tensor, noise: Tensor) -> Tensor:
    """(ZᵀZ + σ²D⁻¹)⁻¹ for each task, in a form that holds for a singular D."""
    return torch.linalg.solve(covariance @ zz + noise * torch.eye(len(covariance)).to(zz), covariance.expand_as(zz))


def _with_ones(x: Tensor) -> Tensor:
    return F.pad(x.double(), (1, 0), value=1.0)
