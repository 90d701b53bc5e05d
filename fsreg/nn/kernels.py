"""Covariance functions, in plain torch. docs/architecture.md says why they are not GPyTorch's."""

import math
from abc import ABC, abstractmethod
from typing import Literal, cast

import torch
from torch import Tensor, nn

from fsreg.blueprint import Recorded
from fsreg.errors import InputError

_WIDE = 128


class Kernel(Recorded, nn.Module, ABC):
    """k(a, b) on float64 inputs `(..., n, features)` and `(..., m, features)`, giving `(..., n, m)`."""

    def build(self, features: int) -> None:
        """Create the parameters whose sizes follow from the inputs."""

    @abstractmethod
    def forward(self, a: Tensor, b: Tensor) -> Tensor: ...

    @abstractmethod
    def diagonal(self, a: Tensor) -> Tensor:
        """k(a, a) for each point, `(..., n)`."""


def log_parameter(value: float, *shape: int) -> nn.Parameter:
    """A positive quantity, trained as its logarithm."""
    if not value > 0:
        raise InputError(f"a kernel's lengthscale and variance must be positive, not {value}")
    return nn.Parameter(torch.full(shape, math.log(value), dtype=torch.float64))


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """torch takes the quick way, by a matrix product, for many points. It pays for many features too."""
    is_wide = a.shape[-1] > _WIDE
    return torch.cdist(a, b, compute_mode="use_mm_for_euclid_dist" + ("" if is_wide else "_if_necessary"))


def squared_exponential(distance: Tensor) -> Tensor:
    return torch.exp(-0.5 * distance.square())


class Stationary(Kernel):
    """variance · profile(‖(a − b) / lengthscale‖).

    Args:
        ard: Whether each feature has its own lengthscale.
        lengthscale: The starting lengthscale, which is multiplied by the square root of the number of features.
        variance: The starting variance.
    """

    def __init__(self, *, ard: bool = False, lengthscale: float = 1.0, variance: float = 1.0) -> None:
        super().__init__()
        self.ard, self.lengthscale, self.variance = ard, lengthscale, variance

    def build(self, features: int) -> None:
        self.log_lengthscale = log_parameter(self.lengthscale * math.sqrt(features), features if self.ard else 1)
        self.log_variance = log_parameter(self.variance)

    @abstractmethod
    def profile(self, distance: Tensor) -> Tensor: ...

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        lengthscale = self.log_lengthscale.exp()
        if self.ard:
            scaled = a / lengthscale
            distance = _distance(scaled, scaled if b is a else b / lengthscale)
        else:
            distance = _distance(a, b) / lengthscale
        return self.log_variance.exp() * self.profile(distance)

    def diagonal(self, a: Tensor) -> Tensor:
        return self.log_variance.exp().expand(a.shape[:-1])


class RBF(Stationary):
    """The squared exponential, exp(−r²/2)."""

    def profile(self, distance: Tensor) -> Tensor:
        return squared_exponential(distance)


class Matern(Stationary):
    """The Matérn kernel.

    Args:
        nu: Smoothness: 0.5 (rough), 1.5 or 2.5.
        ard: Whether each feature has its own lengthscale.
        lengthscale: The starting lengthscale, which is multiplied by the square root of the number of features.
        variance: The starting variance.
    """

    def __init__(
        self,
        *,
        nu: Literal[0.5, 1.5, 2.5] = 2.5,  # type: ignore[valid-type]
        ard: bool = False,
        lengthscale: float = 1.0,
        variance: float = 1.0,
    ) -> None:
        super().__init__(ard=ard, lengthscale=lengthscale, variance=variance)
        self.nu = nu

    def profile(self, distance: Tensor) -> Tensor:
        r = math.sqrt(2 * self.nu) * distance
        if self.nu == 0.5:
            return torch.exp(-r)
        return (1 + r if self.nu == 1.5 else 1 + r + r.square() / 3) * torch.exp(-r)


class SpectralMixture(Kernel):
    """Σ_q w_q exp(−‖s_q ⊙ τ‖²/2) cos(ω_q · τ), with τ = a − b (Wilson and Adams, 2013).

    The sum over components comes last, so k(a, a) = Σ w_q however many features there are.

    Args:
        components: Terms of the sum.
        max_frequency: The starting frequencies are spread from 0 to this, in radians per unit of a feature.
    """

    def __init__(self, *, components: int = 4, max_frequency: float = 4.0) -> None:
        super().__init__()
        self.components, self.max_frequency = components, max_frequency

    def build(self, features: int) -> None:
        directions = nn.functional.normalize(torch.randn(self.components, features, dtype=torch.float64))
        speeds = (torch.arange(self.components) + 0.5) / self.components * self.max_frequency
        self.frequency = nn.Parameter(directions * speeds[:, None])
        self.log_bandwidth = log_parameter(1 / math.sqrt(features), self.components, 1, features)
        self.log_weight = log_parameter(1 / self.components, self.components, 1, 1)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        bandwidth = self.log_bandwidth.exp()
        distance = torch.cdist(a.unsqueeze(-3) * bandwidth, b.unsqueeze(-3) * bandwidth)
        phase = (a @ self.frequency.T).mT[..., None] - (b @ self.frequency.T).mT[..., None, :]
        return (self.log_weight.addcmul(distance, distance, value=-0.5).exp() * phase.cos()).sum(-3)

    def diagonal(self, a: Tensor) -> Tensor:
        return self.log_weight.exp().sum().expand(a.shape[:-1])


class Linear(Kernel):
    """variance · ⟨a, b⟩: Bayesian linear regression on the features."""

    def build(self, features: int) -> None:
        self.log_variance = log_parameter(1 / features)

    def embed(self, a: Tensor) -> Tensor:
        return a

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        embedded = self.embed(a)
        return self.log_variance.exp() * (embedded @ (embedded if b is a else self.embed(b)).mT)

    def diagonal(self, a: Tensor) -> Tensor:
        return self.log_variance.exp() * self.embed(a).square().sum(-1)


class NNLinear(Linear):
    """An inner product after a network with one hidden layer.

    Args:
        width: Units in the hidden layer and in the output.
    """

    def __init__(self, *, width: int = 16) -> None:
        super().__init__()
        self.width = width

    def build(self, features: int) -> None:
        self.log_variance = log_parameter(1.0)
        self.network = nn.Sequential(nn.Linear(features, self.width), nn.ReLU(), nn.Linear(self.width, self.width))
        self.network.double()

    def embed(self, a: Tensor) -> Tensor:
        return self.network(a)


class Constant(Kernel):
    """A level of its own for each task."""

    def build(self, features: int) -> None:
        self.log_variance = log_parameter(0.3)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.log_variance.exp().expand(*a.shape[:-1], b.shape[-2])

    def diagonal(self, a: Tensor) -> Tensor:
        return self.log_variance.exp().expand(a.shape[:-1])


class Sum(Kernel):
    """The sum of several kernels.

    Args:
        terms: Kernels of this module or of GPyTorch.
    """

    def __init__(self, terms: list[nn.Module]) -> None:
        super().__init__()
        self.terms = nn.ModuleList(terms)

    def build(self, features: int) -> None:
        self.terms = nn.ModuleList(build_kernel(term, features) for term in self.terms)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return cast(Tensor, sum(term(a, b) for term in self.terms))

    def diagonal(self, a: Tensor) -> Tensor:
        return cast(Tensor, sum(term.diagonal(a) for term in cast(list[Kernel], self.terms)))


class _FromGPyTorch(Kernel):
    def __init__(self, kernel: nn.Module) -> None:
        super().__init__()
        self.kernel = kernel.double()

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.kernel(a, b).to_dense()

    def diagonal(self, a: Tensor) -> Tensor:
        return self.kernel(a, a, diag=True)


def build_kernel(kernel: nn.Module, features: int) -> Kernel:
    """Size one of our kernels for `features`, or adapt one of GPyTorch's."""
    if isinstance(kernel, Kernel):
        kernel.build(features)
        return kernel
    import gpytorch

    if not isinstance(kernel, gpytorch.kernels.Kernel):
        raise InputError(f"{type(kernel).__name__} is not a kernel of fsreg.nn.kernels or gpytorch.kernels")
    adapted, probe = _FromGPyTorch(kernel), torch.zeros(1, 2, features, dtype=torch.float64)
    adapted(probe, probe)  # a size that does not fit fails here, and not in the first step
    return adapted
