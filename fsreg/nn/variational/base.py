"""What the collapsed and the stochastic form share: features, noise, the warp, and prediction in pieces."""

import math
from abc import abstractmethod
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.distributions import Gaussian, Predictive
from fsreg.episodes import Episodes, Points
from fsreg.nn.extrapolation import drift_variance
from fsreg.nn.features import Features
from fsreg.nn.gp import MIN_NOISE_VARIANCE, noisy_variance
from fsreg.nn.gross_errors import among_few, error_chance
from fsreg.nn.regressor import DataSummary, Posterior
from fsreg.nn.variational.layer import JITTER, identity_like
from fsreg.nn.variational.maps import LatentMap, Lengthscales
from fsreg.nn.variational.starts import check_positive, count_inducing, softplus_parameter
from fsreg.nn.warped import WarpedRegressor
from fsreg.nn.warps import Warp
from fsreg.pieces import in_pieces

INDUCING = 50
NUMBERS_A_POINT = 64


class LatentGP(WarpedRegressor):
    """z = f(h) + ε, where h = map(backbone(x)), f is a sparse GP, and z is the target, warped if there is a warp.

    Its predictive distribution has the mean and variance of z, which is not itself Gaussian when h is uncertain.

    Args:
        tasks: On episodes, how many tasks the map's KL is shared among.
    """

    prediction_draws = 1
    centre: Tensor
    gain: Tensor

    def __init__(self, latent_map: LatentMap, *, tasks: int = 1, backbone: nn.Module | None = None) -> None:
        super().__init__()
        check_positive(tasks=tasks)
        self.features, self.map, self.tasks, self.has_backbone = (
            Features(backbone),
            latent_map,
            tasks,
            backbone is not None,
        )

    def set_output(self, *, inducing: int | None, start_noise: float, warp: Warp | None) -> None:
        """Give the number of f's inducing points, the starting standard deviation of ε, and the warp."""
        check_positive(start_noise=start_noise)
        self.asked_inducing, self.raw_noise, self.warp = inducing, softplus_parameter(start_noise**2), warp

    def build(self, data: DataSummary) -> None:
        width = self.features.build(data.shape)
        self.training_points = data.training_points if data.single_task else None
        self.register_buffer("centre", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("gain", torch.ones((), dtype=torch.float64))
        inducing = count_inducing(self.asked_inducing, INDUCING, data, option="inducing")
        self.map.build(width, data)
        self.build_output(inducing)
        self.build_target(data, width, learned=self.has_backbone or not isinstance(self.map, Lengthscales))

    @abstractmethod
    def build_output(self, inducing: int) -> None:
        """Create the parameters of f."""

    @abstractmethod
    def initialize_output(self, h: Tensor) -> None:
        """Spread the inducing inputs of f over the latent points `h`."""

    @abstractmethod
    def data_term(self, features: Tensor, z: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each task's part of the bound, `(tasks,)`, and the KL that all tasks share."""

    @abstractmethod
    def output_covariance(self, h: Tensor) -> Tensor:
        """The prior covariance of f at the latent points `h`."""

    @abstractmethod
    def absorb(self, support: Points) -> Posterior:
        """`condition`, on points that are all believed."""

    @abstractmethod
    def moments(self, posterior: Posterior, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of f, each `(tasks, points)`."""

    @property
    def noise(self) -> Tensor:
        """The variance of ε."""
        return F.softplus(self.raw_noise) + MIN_NOISE_VARIANCE

    def encode(self, x: Tensor) -> Tensor:
        """What the map and the warp see, `(tasks, points, features)`."""
        features = self.features(x).double()
        return (features - self.centre) * self.gain if self.has_backbone else features

    @torch.no_grad()
    def initialize(self, sample: Points) -> None:
        x = sample.x[sample.present][None]
        if self.has_backbone:  # the starting values assume standardised features
            variance, mean = torch.var_mean(self.features(x)[0].double(), 0, correction=0)
            self.centre.copy_(mean)
            self.gain.fill_(1 / math.sqrt(float(variance.mean()) or 1.0))
        features = self.encode(x)
        self.map.initialize(features)
        if self.warp is not None:
            self.warp.initialize(sample)
        self.initialize_output(self.map(features)[0].mean)

    def loss(self, episodes: Episodes) -> Tensor:
        """−ELBO per point. Every task bears its share of the KL, so a mean over any tasks counts it once."""
        points = episodes.support.join(episodes.query) if episodes.query.size else episodes.support
        points = self.without_stray_inputs(points)
        features = self.encode(points.x)
        z, log_slope = self.latent_in_training(points.continuous_y, features)
        if self.robust:
            points = replace(points, mask=points.present & (self._outliers(features, z, points.present) < 0.5))
        bound, kl = self.data_term(features, points.masked(z), points.mask)
        bound = bound + points.masked(log_slope).sum(-1)
        return kl / (self.training_points or self.tasks * points.count) - bound / points.count

    @torch.no_grad()
    def _outliers(self, features: Tensor, z: Tensor, mask: Tensor) -> Tensor:
        def judge(z: Tensor, features: Tensor, mask: Tensor) -> Tensor:
            covariance = self.output_covariance(self.map(features)[0].mean)
            return error_chance(covariance + self.noise * identity_like(covariance), z, z, mask)

        return among_few(judge, z, features, mask)

    def condition(self, support: Points) -> Posterior:
        if self.range is not None:  # so far out, the map would put a point among others that it has nothing to do with
            support = replace(support, mask=support.present & (drift_variance(self.range(support.x)) < 1))
        if not self.robust:
            return self.absorb(support)
        features = self.encode(support.x)
        outliers = self._outliers(features, self.latent(support.y, self.faded(features, support.x)), support.present)
        return self.absorb(replace(support, mask=support.present & (outliers < 0.5))) | self.verdicts(support, outliers)

    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        features, numbers = self.encode(x), len(x) * self.prediction_draws * NUMBERS_A_POINT
        mean, variance = in_pieces(lambda piece: self.moments(posterior, piece), features, numbers_each=numbers, dim=1)
        variance = noisy_variance(variance.clamp(min=0), self.noise, posterior.get("task_scale"))
        variance = variance if self.range is None else variance + drift_variance(self.range(x)).log1p()
        return self.unwarp(self.widened(Gaussian(mean, variance), posterior, x), self.faded(features, x))

    def diagnostics(self) -> dict[str, Tensor | float]:
        return super().diagnostics() | {"noise": self.noise.detach().sqrt(), "jitter": JITTER}
