"""What the collapsed and the stochastic form share: features, noise, the warp, and prediction in pieces."""

import math
from abc import abstractmethod
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.episodes import Episodes, Points
from fsreg.nn.features import Features
from fsreg.nn.gp import MIN_NOISE_VARIANCE
from fsreg.nn.regressor import Posterior, Regressor
from fsreg.nn.variational.layer import JITTER
from fsreg.nn.variational.maps import LatentMap
from fsreg.nn.variational.starts import check_positive, count_inducing, softplus_parameter
from fsreg.nn.warps import ODEWarp, Warp
from fsreg.predictive import Gaussian, Predictive, Warped
from fsreg.schema import Schema

INDUCING = 50
POINTS_AT_ONCE = 2**13


class LatentGP(Regressor):
    """z = f(h) + ε, where h = map(backbone(x)), f is a sparse GP, and z is the target, warped if there is a warp.

    Its predictive law has the mean and variance of z, which is not itself Gaussian when h is uncertain.

    Args:
        start_noise: The starting standard deviation of ε.
        tasks: On episodes, how many tasks the map's KL is shared among.
    """

    centre: Tensor
    gain: Tensor

    def __init__(
        self,
        latent_map: LatentMap,
        *,
        inducing: int | None,
        start_noise: float,
        tasks: int = 1,
        backbone: nn.Module | None = None,
        warp: Warp | None = None,
    ) -> None:
        super().__init__()
        check_positive(start_noise=start_noise, tasks=tasks)
        self.features, self.map, self.warp = Features(backbone), latent_map, warp
        self.asked_inducing, self.tasks, self.has_backbone = inducing, tasks, backbone is not None
        self.raw_noise = softplus_parameter(start_noise**2)

    def build(self, schema: Schema) -> None:
        width = self.features.build(schema.shape)
        self.training_points = schema.training_points if schema.ordinary else None
        self.register_buffer("centre", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("gain", torch.ones((), dtype=torch.float64))
        inducing = count_inducing(self.asked_inducing, INDUCING, schema, option="inducing")
        self.map.build(width, schema)
        self.build_output(inducing)
        if self.warp is not None:
            self.warp.build(width)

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
    def moments(self, posterior: Posterior, features: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of f, each `(tasks, points)`."""

    @property
    def noise(self) -> Tensor:
        """The variance of ε."""
        return F.softplus(self.raw_noise) + MIN_NOISE_VARIANCE

    @property
    def points_at_once(self) -> int:
        return POINTS_AT_ONCE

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
        self.initialize_output(self.map(features)[0].mean)

    def loss(self, episodes: Episodes) -> Tensor:
        """−ELBO per point. Every task bears its share of the KL, so a mean over any tasks counts it once."""
        points = episodes.support.join(episodes.query) if episodes.query.size else episodes.support
        features, z = self.encode(points.x), points.continuous_y
        if self.warp is None:
            bound, kl = self.data_term(features, points.masked(z), points.mask)
        else:
            z, log_slope = self.warp(z, features)
            bound, kl = self.data_term(features, points.masked(z), points.mask)
            bound = bound + points.masked(log_slope).sum(-1)
        return kl / (self.training_points or self.tasks * points.count) - bound / points.count

    @torch.no_grad()
    def control_solver(self, episodes: Episodes, average: Callable[[Tensor], Tensor]) -> None:
        if isinstance(self.warp, ODEWarp):
            self.warp.control_error(lambda: self.loss(episodes), average)

    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        features = self.encode(x)
        pieces = [self.moments(posterior, piece) for piece in features.split(max(1, self.points_at_once // len(x)), 1)]
        mean, variance = (torch.cat(parts, 1) for parts in zip(*pieces, strict=True))
        law = Gaussian(mean, variance.clamp(min=0) + self.noise)
        return law if self.warp is None else Warped(law, self.warp, features)

    def diagnostics(self) -> dict[str, Tensor | float]:
        warp = {} if self.warp is None else self.warp.diagnostics()
        return {"noise": self.noise.detach().sqrt(), "jitter": JITTER, **warp}
