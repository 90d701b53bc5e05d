"""A trained model as a BoTorch surrogate. It needs the extra `fsreg[botorch]`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from botorch.models.model import Model
from botorch.posteriors import GPyTorchPosterior, Posterior, TransformedPosterior
from gpytorch.distributions import MultivariateNormal
from torch import Tensor

from fsreg.errors import InputError
from fsreg.models.predictor import Predictor
from fsreg.predictive import Affine, Gaussian, Predictive, Warped


class Surrogate(Model):
    """`model`, conditioned once on the evaluations so far. Make a new one after each evaluation.

    Its posterior is that of the next observation, so it always includes the noise. A Gaussian model suits every
    acquisition function; a warped one suits the Monte Carlo ones, such as `qLogExpectedImprovement`.

    Args:
        x: The points evaluated so far, `(points, features)`, in the units of the training data.
        y: Their values, `(points,)` or `(points, 1)`. With neither, the surrogate is the prior.
    """

    def __init__(self, model: Predictor, x: Any = None, y: Any = None) -> None:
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
        """The joint law over each set of q candidates in `X`, `(..., q, features)`, differentiable in `X`."""
        x = self.adapted.schema.encoder.encode(X.reshape(-1, *X.shape[-2:]))
        shared = self.adapted.posterior
        copies = {name: part.expand(len(x), *part.shape[1:]) for name, part in shared.items()}
        posterior = _as_posterior(replace(self.adapted, posterior=copies).law(x), X)
        return posterior if posterior_transform is None else posterior_transform(posterior=posterior, X=X)


def _as_posterior(law: Predictive, X: Tensor) -> Posterior:
    shape = X.shape[:-1]
    affine = Affine(law, X.new_zeros(1, 1), X.new_ones(1, 1)).flattened()
    law, shift, scale = affine.base, affine.shift, affine.scale

    def normal(mean: Tensor, covariance: Tensor) -> GPyTorchPosterior:
        return GPyTorchPosterior(MultivariateNormal(mean.reshape(shape).to(X), covariance.reshape(*shape, -1).to(X)))

    if isinstance(law, Gaussian):
        return normal(shift + scale * law.mean, scale[..., None] ** 2 * law.covariance())
    if not isinstance(law, Warped):
        raise InputError("BoTorch needs a Gaussian or warped Gaussian law, as DKT and NGGP give without `discrete`")

    def to_target(draws: Tensor) -> Tensor:
        latent = draws.reshape(-1, *law.latent.mean.shape)
        return (shift + scale * law.warp.to_target(latent, law.context)).reshape(draws.shape).to(X)

    return TransformedPosterior(
        normal(law.latent.mean, law.latent.covariance()),
        sample_transform=to_target,
        mean_transform=lambda *_: (shift + scale * law.mean).reshape(*shape, 1).to(X),
        variance_transform=lambda *_: (scale**2 * law.variance).reshape(*shape, 1).to(X),
    )
