"""The exact Gaussian process on features. It keeps no data: conditioning returns a value."""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.distributions.linalg import JITTER, check_size, factorize, joint_log_density, whiten
from fsreg.nn.kernels import Kernel, build_kernel
from fsreg.nn.regressor import Posterior
from fsreg.pieces import in_pieces

Mean = Literal["zero", "constant", "linear", "kernel"]
Noise = Literal["constant", "learned"]

MIN_NOISE_VARIANCE = 1e-6
_STARTING_NOISE = 0.3
_ANCHORS = 16


class GaussianProcess(nn.Module):
    """z ~ N(m(h), k(h, h) + σ²(h) I), for one or more independent outputs that share k and σ.

    The inputs h are `(tasks, points, width)` in float64, which autocast and TF32 leave alone. With an
    `input_kernel`, their last columns are the raw inputs, and k is its sum with `kernel` on the other columns.
    """

    def __init__(self, kernel: nn.Module, input_kernel: nn.Module | None, mean: Mean, noise: Noise) -> None:
        super().__init__()
        self.unbuilt = [kernel] if input_kernel is None else [kernel, input_kernel]
        self.mean_form, self.noise_form, self.reads_inputs = mean, noise, input_kernel is not None

    def build(self, widths: list[int], outputs: int = 1) -> None:
        """Create the parameters, given how many columns of h each kernel reads."""
        self.widths, self.outputs, width = widths, outputs, sum(widths)
        self.kernels = nn.ModuleList(map(build_kernel, self.unbuilt, widths))
        self.raw_noise = nn.Parameter(torch.tensor(math.log(math.expm1(_STARTING_NOISE))))
        if self.noise_form == "learned":
            # ReLU and softplus both grow linearly, so σ extrapolates along a straight line
            self.noise_network = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), _zero_linear(32, 1))
        if self.mean_form != "zero":
            self.level = nn.Parameter(torch.zeros(outputs))
        if self.mean_form == "linear":
            self.mean_layer = _zero_linear(width, outputs)
        if self.mean_form == "kernel":
            self.anchors = nn.Parameter(torch.randn(1, _ANCHORS, width))
            self.anchor_weights = nn.Parameter(torch.zeros(_ANCHORS, outputs))
        self.double()
        self._last_noise = self._last_diagonal = torch.zeros(())

    def _columns(self, h: Tensor) -> tuple[Tensor, ...]:
        return h.split(self.widths, -1) if self.reads_inputs else (h,)

    def kernel(self, a: Tensor, b: Tensor) -> Tensor:
        terms = [k(*pair) for k, *pair in zip(self.kernels, self._columns(a), self._columns(b), strict=True)]
        return sum(terms[1:], terms[0])

    def mean(self, h: Tensor) -> Tensor:
        """m(h), `(tasks, points, outputs)`. The `kernel` form extrapolates as the GP itself does."""
        if self.mean_form == "linear":
            return self.level + self.mean_layer(h)
        if self.mean_form == "kernel":
            return self.level + self.kernel(h, self.anchors.expand(len(h), -1, -1)) @ self.anchor_weights
        return (self.level if self.mean_form == "constant" else h.new_zeros(self.outputs)).expand(*h.shape[:2], -1)

    def noise(self, h: Tensor) -> Tensor:
        """σ²(h), `(tasks, points)`."""
        raw = self.raw_noise + self.noise_network(h)[..., 0] if self.noise_form == "learned" else self.raw_noise
        return (F.softplus(raw).square() + MIN_NOISE_VARIANCE).expand(h.shape[:2])

    def covariance(self, h: Tensor) -> Tensor:
        """The prior covariance of the noisy targets."""
        noise = self.noise(h)
        covariance = self.kernel(h, h) + noise.diag_embed()
        if self.training:
            self._last_noise, self._last_diagonal = noise.detach(), covariance.detach().diagonal(dim1=-2, dim2=-1)
        return covariance

    def log_marginal_likelihood(self, h: Tensor, z: Tensor, mask: Tensor | None) -> Tensor:
        """log p(z) of a single output `z`, `(tasks, points)`."""
        check_size(h.shape[1], "a training episode")
        return joint_log_density(self.covariance(h), z - self.mean(h)[..., 0], mask)

    def condition(self, h: Tensor, z: Tensor, mask: Tensor | None) -> Posterior:
        """One factorisation of the support, whose targets `z` are `(tasks, points, outputs)`."""
        check_size(h.shape[1], "the support set")
        factor = factorize(self.covariance(h), mask)
        posterior = {"features": h, "factor": factor, "whitened": whiten(factor, z - self.mean(h), mask)}
        return posterior if mask is None else posterior | {"mask": mask}

    def _projection(self, posterior: Posterior, h: Tensor) -> Tensor:
        return whiten(posterior["factor"], self.kernel(posterior["features"], h), posterior.get("mask"))

    def marginals(self, posterior: Posterior, h: Tensor) -> tuple[Tensor, Tensor]:
        """The means `(tasks, points, outputs)` and variances `(tasks, points)` of new noisy targets."""
        # A piece needs enough points to pay for reading a large factor.
        numbers = len(h) * min(max(posterior["features"].shape[1], _ANCHORS), 2048)
        return in_pieces(lambda piece: self._marginals(posterior, piece), h, numbers_each=numbers, dim=1)

    def _marginals(self, posterior: Posterior, h: Tensor) -> tuple[Tensor, Tensor]:
        projection = self._projection(posterior, h)
        kernels: list[Kernel] = list(self.kernels)  # type: ignore[arg-type]
        prior = sum(kernel.diagonal(columns) for kernel, columns in zip(kernels, self._columns(h), strict=True))
        variance = (prior - projection.square().sum(-2)).clamp(min=0) + self.noise(h)
        return self.mean(h) + projection.mT @ posterior["whitened"], variance

    def leave_one_out(self, posterior: Posterior) -> tuple[Tensor, Tensor]:
        """Each support point's residual and variance, when it is predicted from the others."""
        factor = posterior["factor"]
        inverse = whiten(factor, torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device))
        variance = inverse.square().sum(-2).reciprocal()
        return variance[..., None] * (inverse.mT @ posterior["whitened"]), variance

    def joint_covariance(self, posterior: Posterior, h: Tensor) -> Tensor:
        projection = self._projection(posterior, h)
        prior = in_pieces(self.covariance, h, numbers_each=8 * h.shape[1] ** 2)
        return prior.baddbmm_(projection.mT, projection, alpha=-1)

    def diagnostics(self) -> dict[str, Tensor | float]:
        return {"noise": self._last_noise.sqrt().mean(), "jitter": JITTER * self._last_diagonal.mean()}


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
