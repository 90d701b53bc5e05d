"""A trained model as a BoTorch surrogate. It needs the extra `fsreg[botorch]`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior, Posterior, TransformedPosterior
from gpytorch.distributions import MultivariateNormal
from torch import Tensor

from fsreg.distributions import Gaussian, Predictive, Warped, unwrap
from fsreg.errors import InputError
from fsreg.inference.model import TrainedModel


class Surrogate(Model):
    """`model`, conditioned once on the evaluations so far. Make a new one after each evaluation.

    Its posterior is that of the next observation, so it always includes the noise. A Gaussian model suits every
    acquisition function; a warped one suits the Monte Carlo ones, such as `qLogExpectedImprovement`.

    Args:
        x: The points evaluated so far, `(points, features)`, in the units of the training data.
        y: Their values, `(points,)` or `(points, 1)`. With neither, the surrogate is the prior.
    """

    def __init__(self, model: TrainedModel, x: Any = None, y: Any = None) -> None:
        super().__init__()
        self.adapted = model.adapt(x, y)
        if self.adapted.tasks != 1:
            raise InputError("a surrogate models one task: give x without a task dimension")

    @property
    def num_outputs(self) -> int:
        return 1

    def posterior(
        self,
        X: Tensor,
        output_indices: list[int] | None = None,
        observation_noise: bool | Tensor = False,
        posterior_transform: Callable[..., Posterior] | None = None,
    ) -> Posterior:
        """The joint distribution over each set of q candidates in `X`, `(..., q, features)`, differentiable in `X`."""
        x = self.adapted.schema.encoder.encode(X.reshape(-1, *X.shape[-2:]))
        shared = self.adapted.posterior
        copies = {name: part.expand(len(x), *part.shape[1:]) for name, part in shared.items()}
        posterior = _as_posterior(replace(self.adapted, posterior=copies).distribution(x), X)
        return posterior if posterior_transform is None else posterior_transform(posterior=posterior, X=X)


def _as_posterior(distribution: Predictive, X: Tensor) -> Posterior:
    shape = X.shape[:-1]
    if not distribution.has_joint:
        raise InputError(
            "BoTorch needs a Gaussian or warped Gaussian over several points, as DKT and NGGP give without `discrete`"
        )
    distribution, shift, scale = unwrap(distribution)
    scale = X.new_ones(1, 1) * scale

    def normal(mean: Tensor, covariance: Tensor) -> GPyTorchPosterior:
        return GPyTorchPosterior(MultivariateNormal(mean.reshape(shape).to(X), covariance.reshape(*shape, -1).to(X)))

    if isinstance(distribution, Gaussian):
        return normal(shift + scale * distribution.mean, scale[..., None] ** 2 * distribution.covariance())
    assert isinstance(distribution, Warped)

    def to_target(draws: Tensor) -> Tensor:
        latent = draws.reshape(-1, *distribution.latent.mean.shape)
        return (shift + scale * distribution.warp.to_target(latent, distribution.context)).reshape(draws.shape).to(X)

    return TransformedPosterior(
        normal(distribution.latent.mean, distribution.latent.covariance()),
        sample_transform=to_target,
        mean_transform=lambda *_: (shift + scale * distribution.mean).reshape(*shape, 1).to(X),
        variance_transform=lambda *_: (scale**2 * distribution.variance).reshape(*shape, 1).to(X),
    )
