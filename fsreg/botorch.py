"""A trained model as a BoTorch surrogate. It needs the extra `fsreg[botorch]`."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from botorch.models.model import FantasizeMixin, Model
from botorch.posteriors import GPyTorchPosterior, Posterior, TransformedPosterior
from botorch.sampling.pathwise import SamplePath
from botorch.sampling.pathwise.posterior_samplers import DrawMatheronPaths
from gpytorch.distributions import MultivariateNormal
from torch import Tensor

from fsreg.distributions import Affine, Bounded, Gaussian, Predictive, Warped, unwrap
from fsreg.distributions.linalg import factorize
from fsreg.errors import InputError
from fsreg.inference.model import TrainedModel
from fsreg.inputs import as_finite_tensor

_PATH_TOLERANCE, _PATH_ANCHORS, _ANCHORS_AT_ONCE = 1e-5, 500, 256


@dataclass
class _Latent:
    """The noiseless latent GP at sets of points `(sets, points)`, and the map from it to the target."""

    mean: Tensor
    covariance: Tensor
    noise: Tensor
    shift: Tensor | float
    scale: Tensor
    warped: Warped | None
    bounded: Bounded | None

    def target(self, values: Tensor, at: slice) -> Tensor:
        if self.warped is not None:
            values = self.warped.warp.to_target(values, self.warped.context[:, at])
        values = self.shift + self.scale * values
        return values if self.bounded is None else self.bounded.clamp(values)

    def of_target(self, y: Tensor, at: slice) -> Tensor:
        y = (y - self.shift) / self.scale
        return y if self.warped is None else self.warped.warp.to_latent(y, self.warped.context[:, at])[0]

    def noise_of(self, stated: Tensor) -> Tensor:
        """A noise variance in the target's units, as a latent one."""
        if self.warped is not None:
            raise InputError("a warped model's noise lies behind its warp, and cannot be stated in the target's units")
        return stated / self.scale**2


class Surrogate(Model, FantasizeMixin):
    """`model`, conditioned once on the evaluations so far. Make a new one after each evaluation.

    A Gaussian model suits the analytic, Monte Carlo, look-ahead and entropy-search acquisition functions, and Thompson
    sampling. A warped one suits the Monte Carlo ones, such as `qLogExpectedImprovement`.

    Args:
        x: The points evaluated so far, `(points, features)`, in the units of the training data.
        y: Their values, `(points,)` or `(points, 1)`. With neither, the surrogate is the prior.
    """

    likelihood = None  # which `fantasize` looks at

    def __init__(self, model: TrainedModel, x: Any = None, y: Any = None) -> None:
        super().__init__()
        self.adapted, self.x = model.adapt(x, y), x
        self.fantasies: list[tuple[Tensor, Tensor, Tensor | None]] = []
        if self.adapted.tasks != 1:
            raise InputError("a surrogate models one task: give x without a task dimension")

    @property
    def num_outputs(self) -> int:
        return 1

    @property
    def batch_shape(self) -> torch.Size:
        return torch.broadcast_shapes(*(part.shape[:-2] for x, y, _ in self.fantasies for part in (x, y)))

    @property
    def train_inputs(self) -> tuple[Tensor]:
        x = as_finite_tensor(self.x, "the points evaluated so far")
        return (x.reshape(len(x), -1),)

    def condition_on_observations(self, X: Tensor, Y: Tensor, noise: Tensor | None = None, **kwargs: Any) -> Self:
        """A batch of surrogates whose GP has also seen `Y`, `(..., points, 1)`, at `X`. Adapters do not see them."""
        conditioned = copy.copy(self)
        conditioned.fantasies = [*self.fantasies, (X, Y, noise)]
        return conditioned

    def latent(self, X: Tensor) -> _Latent:
        """At `X`, `(sets, points, features)`. Two readings at a point share all but the noise, which so comes apart."""
        x, points = self.adapted.schema.encoder.encode(X), X.shape[1]
        copies = {name: part.expand(len(x), *part.shape[1:]) for name, part in self.adapted.posterior.items()}
        distribution = replace(self.adapted, posterior=copies).distribution(torch.cat([x, x], 1))
        base, shift, scale = unwrap(distribution)
        warped = Warped(base.latent, base.warp, base.context[:, :points]) if isinstance(base, Warped) else None
        gaussian = base if warped is None else warped.latent
        if not (distribution.has_joint and isinstance(gaussian, Gaussian)):
            raise InputError(
                "BoTorch needs a joint Gaussian or warped Gaussian, as DKT and NGGP give without `discrete`"
            )
        both = gaussian.covariance()[:, :points]
        shared = (both[..., points:] + both[..., points:].mT) / 2
        noise = (both[..., :points] - shared).diagonal(dim1=-2, dim2=-1)
        bounded = distribution if warped and isinstance(distribution, Bounded) else None  # a Gaussian must stay one
        return _Latent(gaussian.mean[:, :points], shared, noise, shift, both.new_ones(1, 1) * scale, warped, bounded)

    def posterior(  # type: ignore[override]
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: Callable[..., Posterior] | None = None,
    ) -> Posterior:
        """The joint distribution over each set of q candidates in `X`, `(..., q, features)`, differentiable in `X`.

        Args:
            observation_noise: Whether to add the model's noise, or else the variance to add, `(..., q, 1)`.
        """
        batch, q = torch.broadcast_shapes(X.shape[:-2], self.batch_shape), X.shape[-2]

        def sets(values: Tensor, points: int) -> Tensor:
            return values.expand(*batch, points, values.shape[-1]).reshape(batch.numel(), points, values.shape[-1])

        latent = self.latent(torch.cat([sets(x, x.shape[-2]) for x in (X, *(seen[0] for seen in self.fantasies))], 1))
        mean, covariance, start = latent.mean, latent.covariance, q
        for x, y, stated in self.fantasies:
            points = x.shape[-2]
            at, start = slice(start, start + points), start + points
            noise = latent.noise[:, at] if stated is None else latent.noise_of(sets(stated, points)[..., 0])
            gain = torch.cholesky_solve(covariance[:, at], factorize(covariance[:, at, at] + noise.diag_embed()))
            residual = latent.of_target(sets(y, points)[..., 0], at) - mean[:, at]
            mean, covariance = mean + (residual[:, None] @ gain)[:, 0], covariance - covariance[..., at] @ gain
        if isinstance(observation_noise, Tensor):
            noise = latent.noise_of(sets(observation_noise, q)[..., 0])
        else:
            noise = latent.noise[:, :q] * (1 if observation_noise else 1e-6)  # a trace keeps the matrix positive
        posterior = _as_posterior(latent, mean[:, :q], covariance[:, :q, :q] + noise.diag_embed(), (*batch, q), X)
        return posterior if posterior_transform is None else posterior_transform(posterior=posterior, X=X)


def _as_posterior(latent: _Latent, mean: Tensor, covariance: Tensor, shape: tuple[int, ...], X: Tensor) -> Posterior:
    def normal(mean: Tensor, covariance: Tensor) -> GPyTorchPosterior:
        return GPyTorchPosterior(MultivariateNormal(mean.reshape(shape).to(X), covariance.reshape(*shape, -1).to(X)))

    own = slice(shape[-1])
    if latent.warped is None:
        return normal(latent.target(mean, own), latent.scale[..., None] ** 2 * covariance)
    marginals = Gaussian(mean, covariance.diagonal(dim1=-2, dim2=-1))
    warped = Warped(marginals, latent.warped.warp, latent.warped.context[:, own])
    target: Predictive = Affine(warped, latent.shift, latent.scale)
    if latent.bounded is not None:
        latent.bounded.base, target = target, latent.bounded
    return TransformedPosterior(
        normal(mean, covariance),
        sample_transform=lambda draws: latent.target(draws.reshape(-1, *mean.shape), own).reshape(draws.shape).to(X),
        mean_transform=lambda *_: target.mean.reshape(*shape, 1).to(X),
        variance_transform=lambda *_: target.variance.reshape(*shape, 1).to(X),
    )


class _Paths(SamplePath):
    """Draws of the whole function, for any kernel. BoTorch's own need a kernel with known Fourier features.

    Wherever the values drawn so far leave the function uncertain, it is drawn at one more point, an anchor. This is a
    pivoted Cholesky factorisation that grows with the points that are asked for.
    """

    def __init__(self, surrogate: Surrogate, sample_shape: torch.Size) -> None:
        super().__init__()
        self.surrogate, self.sample_shape = surrogate, sample_shape
        self.normals = torch.randn(sample_shape.numel(), _PATH_ANCHORS, dtype=torch.float64)
        self.anchors: list[Tensor] = []

    def set_ensemble_as_batch(self, ensemble_as_batch: bool) -> None:
        """A surrogate is no ensemble."""

    def _project(self, points: Tensor) -> tuple[_Latent, Tensor]:
        """The GP at the anchors and `points`, and the weight of each anchor's normal draw at each point."""
        known = len(self.anchors)
        latent = self.surrogate.latent(torch.cat([*self.anchors, points])[None])
        covariance = latent.covariance[0]
        factor = torch.linalg.cholesky(covariance[:known, :known])
        return latent, torch.linalg.solve_triangular(factor, covariance[:known, known:], upper=False)

    @torch.no_grad()
    def _add_anchors(self, points: Tensor) -> None:
        known, (latent, weights) = len(self.anchors), self._project(points)
        left = latent.covariance[0, known:, known:] - weights.T @ weights
        least = _PATH_TOLERANCE * (latent.covariance[0].diagonal() + latent.noise[0]).max()
        while len(self.anchors) < _PATH_ANCHORS and left.diagonal().max() > least:
            pivot = left.diagonal().argmax()
            self.anchors.append(points[pivot, None].clone())
            left = left - left[pivot].outer(left[pivot]) / left[pivot, pivot]

    def forward(self, X: Tensor) -> Tensor:
        """`(..., points)` at `X`, `(..., points, features)`, whose leading dimensions broadcast with the draws'."""
        pieces = X.flatten(0, -2).split(_ANCHORS_AT_ONCE)
        for points in pieces:
            self._add_anchors(points)
        known, values = len(self.anchors), []
        for latent, weights in map(self._project, pieces):
            draws = latent.mean[:, known:] + self.normals[:, :known].to(weights) @ weights
            values.append(latent.target(draws[:, None], slice(known, None))[:, 0])
        every = torch.cat(values, 1).to(X)
        draw = torch.arange(len(every)).view(*self.sample_shape, 1)
        return every[draw, torch.arange(every.shape[1]).view(X.shape[:-1])]


@DrawMatheronPaths.register(Surrogate)
def _draw_paths(model: Surrogate, sample_shape: torch.Size, **strategies: Any) -> _Paths:
    if model.fantasies:
        raise InputError("Thompson sampling needs a surrogate of real evaluations, without fantasies")
    return _Paths(model, sample_shape)
