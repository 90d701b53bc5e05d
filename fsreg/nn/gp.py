"""The exact Gaussian process on features. It keeps no data: conditioning returns a value."""

import math
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.distributions.linalg import JITTER, check_size, factorize, factorize_in_place, joint_log_density, whiten
from fsreg.errors import InputError
from fsreg.nn.censoring import past_limits
from fsreg.nn.extrapolation import drift, drift_variance
from fsreg.nn.gross_errors import COMPANY, among_few, error_chance
from fsreg.nn.kernels import Kernel, build_kernel
from fsreg.nn.regressor import Posterior
from fsreg.pieces import in_pieces, piece_size

Mean = Literal["zero", "constant", "linear", "kernel"]
Noise = Literal["constant", "learned"]

MIN_NOISE_VARIANCE = 1e-6
_STARTING_NOISE = 0.3
_ANCHORS = 16
_STARTING_LOG_DEGREES = 1.5
_MOST_MODULATION = 4.0
_LARGE = 1000


class GaussianProcess(nn.Module):
    """z ~ N(m(h), k(h, h) + σ²(h) I), for one or more independent outputs that share k and σ.

    The inputs h are `(tasks, points, width)` in float64, which autocast and TF32 leave alone. With an
    `input_kernel`, their last columns are the raw inputs, and k is its sum with `kernel` on the other columns. In
    prediction, h may have columns past `width`: each input's excess over its training range, which adds a `drift`,
    and then a `learned` noise's level, which takes the place of the network's.

    Args:
        modulation: Whether the last three features add to the mean, and to the log of the standard deviations of the
            function and of the noise.
        robust: Whether to leave out gross errors, and to scale each task's variance by its own residuals, as a
            Student-t process does (Shah et al., 2014).
    """

    def __init__(
        self,
        kernel: nn.Module,
        input_kernel: nn.Module | None,
        mean: Mean,
        noise: Noise,
        *,
        modulation: bool = False,
        robust: bool = False,
    ) -> None:
        super().__init__()
        self.unbuilt = [kernel] if input_kernel is None else [kernel, input_kernel]
        self.mean_form, self.noise_form, self.reads_inputs = mean, noise, input_kernel is not None
        self.modulation, self.robust = modulation, robust

    def build(self, widths: list[int], outputs: int = 1) -> None:
        """Create the parameters, given how many columns of h each kernel reads."""
        self.widths, self.outputs, self.width = widths, outputs, (width := sum(widths))
        self.kernels = nn.ModuleList(map(build_kernel, self.unbuilt, widths))
        self.raw_noise = nn.Parameter(torch.tensor(math.log(math.expm1(_STARTING_NOISE))))
        if self.noise_form == "learned":
            self.noise_network = nn.Sequential(nn.Linear(width, 32), nn.ReLU(), _zero_linear(32, 1))
        if self.mean_form != "zero":
            self.level = nn.Parameter(torch.zeros(outputs))
        if self.mean_form == "linear":
            self.mean_layer = _zero_linear(width, outputs)
        if self.mean_form == "kernel":
            self.anchors = nn.Parameter(torch.randn(1, _ANCHORS, width))
            self.anchor_weights = nn.Parameter(torch.zeros(_ANCHORS, outputs))
        if self.modulation and widths[0] < 3:
            raise InputError(f"modulation takes three features from the backbone, which gives {widths[0]}")
        self.slope_unit = (
            2 / math.sqrt(width) if self.robust else 1.0
        )  # so that the prior is on the slopes' joint effect
        if self.robust:
            self.log_degrees = nn.Parameter(torch.tensor(_STARTING_LOG_DEGREES))
        self.double()
        self._last_noise = self._last_diagonal = torch.zeros(())

    def _columns(self, h: Tensor) -> tuple[Tensor, ...]:
        return h.split(self.widths, -1) if self.reads_inputs else (h,)

    def _excess(self, h: Tensor) -> Tensor | None:
        return None if h.shape[-1] == self.width else h[..., self.width : -1 if self.noise_form == "learned" else None]

    def noise_level(self, h: Tensor) -> Tensor:
        """σ before any modulation."""
        is_learned = self.noise_form == "learned"
        return F.softplus(self.raw_noise + self.noise_network(h)[..., 0] if is_learned else self.raw_noise)

    def _points(self, h: Tensor) -> "_Points":
        """All that the prior says of each point on its own."""
        excess, own = self._excess(h), h if h.shape[-1] == self.width else h[..., : self.width]
        noise = h[..., -1] if excess is not None and self.noise_form == "learned" else self.noise_level(own)
        h, amplitude = own, None
        if self.modulation:
            log_scales = _MOST_MODULATION * (h[..., self.widths[0] - 2 : self.widths[0]] / _MOST_MODULATION).tanh()
            amplitude, factor = log_scales.exp().unbind(-1)
            noise = noise * factor
        return _Points(h, (noise.square() + MIN_NOISE_VARIANCE).expand(h.shape[:2]), amplitude, excess)

    def kernel(self, a: Tensor, b: Tensor) -> Tensor:
        terms = [k(*pair) for k, *pair in zip(self.kernels, self._columns(a), self._columns(b), strict=True)]
        return sum(terms[1:], terms[0])

    def _between(self, a: "_Points", b: "_Points") -> Tensor:
        """The function's covariance."""
        covariance = self.kernel(a.h, b.h)
        if a.amplitude is not None and b.amplitude is not None:
            covariance = covariance * (a.amplitude[..., None] * b.amplitude[:, None])
        return covariance if a.excess is None or b.excess is None else covariance + drift(a.excess, b.excess)

    def _variance(self, points: "_Points") -> Tensor:
        """The function's variance."""
        kernels: list[Kernel] = list(self.kernels)  # type: ignore[arg-type]
        terms = [kernel.diagonal(columns) for kernel, columns in zip(kernels, self._columns(points.h), strict=True)]
        variance = sum(terms[1:], terms[0])
        variance = variance if points.amplitude is None else variance * points.amplitude.square()
        return variance if points.excess is None else variance + drift_variance(points.excess)

    def mean(self, h: Tensor) -> Tensor:
        """m(h), `(tasks, points, outputs)`. The `kernel` form extrapolates as the GP itself does."""
        h = h if h.shape[-1] == self.width else h[..., : self.width]
        mean = self._plain_mean(h)
        return mean + h[..., self.widths[0] - 3, None] if self.modulation else mean

    def _plain_mean(self, h: Tensor) -> Tensor:
        if self.mean_form == "linear":
            return self.level.add(self.mean_layer(h), alpha=self.slope_unit)
        if self.mean_form == "kernel":
            return self.level + self.kernel(h, self.anchors.expand(len(h), -1, -1)) @ self.anchor_weights
        return (self.level if self.mean_form == "constant" else h.new_zeros(self.outputs)).expand(*h.shape[:2], -1)

    def noise(self, h: Tensor) -> Tensor:
        """σ²(h), `(tasks, points)`."""
        return self._points(h).noise

    def covariance(self, h: Tensor) -> Tensor:
        """The prior covariance of the noisy targets."""
        points = self._points(h)
        if not _is_large(h):
            return self._add_noise(self._between(points, points), points.noise)
        covariance, at_once = h.new_empty(*h.shape[:2], h.shape[1]), piece_size(h.shape[:2].numel(), h)
        for rows, piece in zip(covariance.split(at_once, 1), h.split(at_once, 1), strict=True):
            rows.copy_(self._between(self._points(piece), points))
        covariance.diagonal(dim1=-2, dim2=-1).add_(points.noise)
        return covariance

    def _add_noise(self, covariance: Tensor, noise: Tensor) -> Tensor:
        covariance = covariance + noise.diag_embed()
        if self.training:
            self._last_noise, self._last_diagonal = noise.detach(), covariance.detach().diagonal(dim1=-2, dim2=-1)
        return covariance

    def log_marginal_likelihood(self, h: Tensor, z: Tensor, mask: Tensor | None) -> Tensor:
        """log p(z) of a single output `z`, `(tasks, points)`."""
        check_size(h.shape[1], "a training episode")
        return joint_log_density(self.covariance(h), z - self.mean(h)[..., 0], mask)

    @torch.no_grad()
    def outliers(self, h: Tensor, z: Tensor, mask: Tensor) -> Tensor:
        """Each target's probability of being a gross error. `z` is a single output, `(tasks, points)`."""

        def judge(z: Tensor, h: Tensor, mask: Tensor) -> Tensor:
            return error_chance(self.covariance(h), z - self.mean(h)[..., 0], z, mask)

        return among_few(judge, z, h, mask)

    def uncensored(self, h: Tensor, z: Tensor, mask: Tensor, sides: Tensor) -> Tensor:
        """`z`, with each limit replaced by the expectation of the target past it."""

        def expect(z: Tensor, h: Tensor, mask: Tensor, sides: Tensor) -> Tensor:
            return past_limits(self.covariance(h), self.mean(h)[..., 0], z, mask, sides)

        with torch.no_grad():
            expected = among_few(expect, z, h, mask, sides)
        return z.where(sides == 0, expected)

    def forward(self, h: Tensor, z: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """`condition` on the first points, whose single output is `z`, and then `marginals` of the others.

        A training step takes this way, which calls each part once.
        """
        n = z.shape[1]
        check_size(n, "the support set")
        points, (known_mean, mean) = self._points(h), self.mean(h)[..., 0].tensor_split([n], 1)
        known, new = points.split(n)
        covariance, between = self._between(known, points).tensor_split([n], 2)
        covariance, residual = self._add_noise(covariance, known.noise), z - known_mean
        if self.robust:
            mask = torch.ones_like(z, dtype=torch.bool) if mask is None else mask
            outliers = self.outliers(known.h, z, mask) if n > COMPANY else error_chance(covariance, residual, z, mask)
            mask = mask & (outliers < 0.5)
        solved = whiten(factorize(covariance, mask), torch.cat([residual[..., None], between], 2), mask)
        whitened, projection = solved.tensor_split([1], 2)
        scale = self._task_scale(whitened, mask) if self.robust and mask is not None else None
        variance = (self._variance(new) - projection.square().sum(1)).clamp(min=0)
        return mean + (projection * whitened).sum(1), noisy_variance(variance, new.noise, scale)

    def _task_scale(self, whitened: Tensor, mask: Tensor) -> Tensor:
        """`(tasks, 1)`."""
        return task_scale(whitened.square().sum(1), mask.sum(1, keepdim=True), self.log_degrees.exp())

    def condition(self, h: Tensor, z: Tensor, mask: Tensor | None) -> Posterior:
        """One factorisation of the support, whose targets `z` are `(tasks, points, outputs)`."""
        check_size(h.shape[1], "the support set")
        posterior = {"features": h}
        if self.robust:
            mask = torch.ones_like(z[..., 0], dtype=torch.bool) if mask is None else mask
            posterior["outliers"] = self.outliers(h, z[..., 0], mask)
            mask = mask & (posterior["outliers"] < 0.5)
        factor = (factorize_in_place if _is_large(h) else factorize)(self.covariance(h), mask)
        posterior |= {"factor": factor, "whitened": whiten(factor, z - self.mean(h), mask)}
        if self.robust and mask is not None:
            posterior["task_scale"] = self._task_scale(posterior["whitened"], mask)
        return posterior if mask is None else posterior | {"mask": mask}

    def _projection(self, posterior: Posterior, points: "_Points") -> Tensor:
        between = self._between(self._points(posterior["features"]), points)
        return whiten(posterior["factor"], between, posterior.get("mask"))

    def marginals(self, posterior: Posterior, h: Tensor) -> tuple[Tensor, Tensor]:
        """The means `(tasks, points, outputs)` and variances `(tasks, points)` of new noisy targets."""
        # A piece needs enough points to pay for reading a large factor.
        numbers = len(h) * min(max(posterior["features"].shape[1], _ANCHORS), 2048)
        return in_pieces(lambda piece: self._marginals(posterior, piece), h, numbers_each=numbers, dim=1)

    def _marginals(self, posterior: Posterior, h: Tensor) -> tuple[Tensor, Tensor]:
        points = self._points(h)
        projection = self._projection(posterior, points)
        variance = (self._variance(points) - projection.square().sum(-2)).clamp(min=0)
        variance = noisy_variance(variance, points.noise, posterior.get("task_scale"))
        return self.mean(h) + projection.mT @ posterior["whitened"], variance

    def leave_one_out(self, posterior: Posterior) -> tuple[Tensor, Tensor]:
        """Each support point's residual and variance, when it is predicted from the others."""
        factor = posterior["factor"]
        inverse = whiten(factor, torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device))
        variance = inverse.square().sum(-2).reciprocal()
        return variance[..., None] * (inverse.mT @ posterior["whitened"]), variance

    def joint_covariance(self, posterior: Posterior, h: Tensor) -> Tensor:
        projection = self._projection(posterior, self._points(h))
        prior = in_pieces(self.covariance, h, numbers_each=8 * h.shape[1] ** 2)
        covariance = prior.baddbmm_(projection.mT, projection, alpha=-1)
        if (scale := posterior.get("task_scale")) is None:
            return covariance
        of_function = _function_scale(scale)
        return covariance * of_function[..., None] + (self.noise(h) * (scale - of_function)).diag_embed()

    def negative_log_prior(self) -> Tensor | float:
        if not self.robust:
            return 0.0
        prior = 2 * (self.log_degrees - _STARTING_LOG_DEGREES).square()
        return prior + 4 * self.mean_layer.weight.square().sum() if self.mean_form == "linear" else prior

    def diagnostics(self) -> dict[str, Tensor | float]:
        return {"noise": self._last_noise.sqrt().mean(), "jitter": JITTER * self._last_diagonal.mean()}


class _Points(NamedTuple):
    h: Tensor
    noise: Tensor
    amplitude: Tensor | None
    excess: Tensor | None

    def split(self, first: int) -> tuple["_Points", "_Points"]:
        before, after = zip(
            *((None, None) if part is None else part.tensor_split([first], 1) for part in self), strict=True
        )
        return _Points(*before), _Points(*after)


def task_scale(squares: Tensor, points: Tensor, degrees: Tensor | float) -> Tensor:
    """A support's mean squared whitened residual, shrunk towards 1 by `degrees` imaginary points."""
    return (degrees + squares) / (degrees + points)


def _function_scale(scale: Tensor) -> Tensor:
    """A task with little noise need not have a usual function, so a scale below 1 counts only by its root."""
    return scale.maximum(scale.sqrt())


def noisy_variance(function: Tensor, noise: Tensor, scale: Tensor | None) -> Tensor:
    """A new target's variance, under any `task_scale`."""
    return function + noise if scale is None else function * _function_scale(scale) + noise * scale


def _is_large(h: Tensor) -> bool:
    """Whether the covariance of `h` is worth building in pieces and overwriting."""
    return h.shape[1] > _LARGE and not torch.is_grad_enabled()


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
