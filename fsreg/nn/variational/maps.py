"""Maps from features to the latent space on which the output GP lives. Those here are the baselines'."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.nn.backbones import MLP
from fsreg.nn.kernels import RBF, build_kernel
from fsreg.nn.regressor import DataSummary
from fsreg.nn.variational.layer import SparseLayer
from fsreg.nn.variational.psi import Latent
from fsreg.nn.variational.starts import check_positive, count_inducing, principal_directions, softplus_parameter

HIDDEN_INDUCING = 25
MOST_LATENT = 16  # by default


class LatentMap(nn.Module, ABC):
    """x ↦ a Gaussian latent point h.

    Attributes:
        width: Coordinates of h.
        depth: Layers of GPs between x and h. With none, h is certain.
    """

    width: int
    depth = 0

    @abstractmethod
    def build(self, features: int, data: DataSummary) -> None:
        """Create the parameters and set `width`."""

    def initialize(self, x: Tensor) -> None:
        """Set starting values from training features, `(tasks, points, features)`."""

    @abstractmethod
    def forward(self, x: Tensor, noise: Sequence[Tensor] = ()) -> tuple[Latent, Tensor]:
        """The latent points of `x`, `(tasks, points, features)`, and the KL of the map's own GPs.

        Args:
            noise: Standard normal draws for each layer but the last. Without them, layers pass on their means.
        """


def latent_width(asked: int | None, default: int) -> int:
    check_positive(latent=asked)
    return asked or min(default, MOST_LATENT)


def _certain(h: Tensor) -> tuple[Latent, Tensor]:
    return Latent(h, torch.zeros_like(h)), h.new_zeros(())


class Lengthscales(LatentMap):
    """h = x / ℓ, with a lengthscale for each feature."""

    def build(self, features: int, data: DataSummary) -> None:
        self.width = features
        self.raw_lengthscale = softplus_parameter(math.sqrt(features / 2), features)

    def forward(self, x: Tensor, noise: Sequence[Tensor] = ()) -> tuple[Latent, Tensor]:
        return _certain(x / F.softplus(self.raw_lengthscale))


class Network(LatentMap):
    """A dense network, then batch normalisation. Each task is its own batch, so ranks do not change the result."""

    def __init__(self, *, widths: Sequence[int], latent: int | None) -> None:
        super().__init__()
        self.widths, self.latent = widths, latent

    def build(self, features: int, data: DataSummary) -> None:
        self.width = latent_width(self.latent, features)
        self.network = MLP(widths=self.widths, features=self.width)
        self.network(torch.zeros(1, features))
        self.normalization = nn.InstanceNorm1d(self.width, affine=True, track_running_stats=True, dtype=torch.float64)

    def forward(self, x: Tensor, noise: Sequence[Tensor] = ()) -> tuple[Latent, Tensor]:
        h = self.network(x.flatten(0, 1).float()).unflatten(0, x.shape[:2]).double()
        return _certain(self.normalization(h.mT).mT if h.numel() else h)


class _HiddenLayer(LatentMap):
    """One layer of GPs on the features, which share a squared-exponential kernel."""

    depth = 1

    def __init__(self, *, inducing: int | None, spread: float) -> None:
        super().__init__()
        check_positive(start_spread=spread)
        self.inducing, self.spread = inducing, spread

    def build_layer(self, features: int, outputs: int, data: DataSummary) -> None:
        inducing = count_inducing(self.inducing, HIDDEN_INDUCING, data, option="hidden_inducing")
        kernel = build_kernel(default_kernel(), features)
        self.layer = SparseLayer(kernel, features=features, inducing=inducing, groups=outputs, spread=self.spread)

    def initialize(self, x: Tensor) -> None:
        self.layer.initialize(x)


def default_kernel() -> RBF:
    """On two inputs it starts at the article's lengthscale of 1."""
    return RBF(ard=True, lengthscale=math.sqrt(0.5))


class Residual(_HiddenLayer):
    """The compositional deep GP's h = x + g(x). A narrower h starts from the principal components of x."""

    projection: Tensor

    def __init__(self, *, latent: int | None, inducing: int | None, spread: float) -> None:
        super().__init__(inducing=inducing, spread=spread)
        self.latent = latent

    def build(self, features: int, data: DataSummary) -> None:
        self.width = latent_width(self.latent, features)
        self.build_layer(features, self.width, data)
        self.register_buffer("projection", torch.eye(self.width, features, dtype=torch.float64))

    def initialize(self, x: Tensor) -> None:
        super().initialize(x)
        if self.width < x.shape[-1]:
            self.projection.copy_(principal_directions(x, self.width))

    def forward(self, x: Tensor, noise: Sequence[Tensor] = ()) -> tuple[Latent, Tensor]:
        mean, variance, kl = self.layer(x)
        return Latent(x @ self.projection.T + mean[..., 0], variance), kl


class LogLengthscales(_HiddenLayer):
    """h = (x, η(x)): each input beside its log lengthscale, which is a GP. `gibbs.Paciorek` is the kernel on h."""

    def build(self, features: int, data: DataSummary) -> None:
        self.width = 2 * features
        self.build_layer(features, features, data)

    def forward(self, x: Tensor, noise: Sequence[Tensor] = ()) -> tuple[Latent, Tensor]:
        mean, variance, kl = self.layer(x)
        return Latent(torch.cat([x, mean[..., 0]], -1), torch.cat([torch.zeros_like(x), variance], -1)), kl
