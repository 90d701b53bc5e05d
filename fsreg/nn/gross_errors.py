"""Telling a gross error, such as a typo, from a task that is unusual as a whole."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from fsreg.distributions.linalg import precision_of
from fsreg.pieces import in_pieces

COMPANY = 64
"""A point is judged among at most this many, so that the cost is linear in the points."""

_PRIOR = 1e-5  # to drop a true value costs far more than to keep a doubtful one
_DEGREES_OF_FREEDOM = 4.0


def gross_log_density(y: Tensor, prior: float) -> Tensor:
    """log p(gross error, y) for a standardised `y`: a gross error follows the Cauchy distribution."""
    return math.log(prior / math.pi) - y.square().log1p()


def among_few(function: Callable[..., Tensor], z: Tensor, *others: Tensor) -> Tensor:
    """`function(z, *others)`, a value for each point, with each task cut into tasks of at most `COMPANY` points."""
    tasks, points = z.shape
    if points <= COMPANY:
        return function(z, *others) if points else z
    return in_pieces(function, *map(_cut, (z, *others)), numbers_each=COMPANY**2).reshape(tasks, -1)[:, :points]


def _cut(values: Tensor) -> Tensor:
    padded = F.pad(values, (0, 0) * (values.dim() - 2) + (0, -values.shape[1] % COMPANY))
    return padded.reshape(-1, COMPANY, *values.shape[2:])


@torch.no_grad()
def error_chance(covariance: Tensor, residual: Tensor, z: Tensor, mask: Tensor) -> Tensor:
    """Each point's probability of being a gross error, `(tasks, points)`.

    The point that the others predict worst is taken out, again and again. Each of these nested sets of errors is then
    weighed by its evidence, so that two errors cannot hide each other. The other points follow a Student-t process,
    whose scale follows their own residuals. So a task whose values are all far off, or all noisy, has no errors.

    Args:
        covariance: The prior covariance of the targets `z`, noise included.
        residual: `z` less its prior mean.
    """
    points, count = z.shape[1], mask.sum(1, keepdim=True)
    precision, residual = precision_of(covariance, mask), residual.where(mask, 0)
    # An error's neighbours are badly predicted too, but they are not far from the task's level.
    level = residual.sum(1, keepdim=True) / count.clamp(min=1)
    remoteness = 1 + (residual - level).square() / covariance.diagonal(dim1=1, dim2=2).where(mask, 1)
    places, picks, found = torch.arange(points, device=z.device), [], []
    for _ in range(min(points // 2, _most_errors(points))):
        weights, diagonal = (precision * residual[:, None]).sum(2), precision.diagonal(dim1=1, dim2=2)
        surprises = (weights.square() / diagonal).where(mask, 0)
        worst = (surprises * remoteness).argmax(1, keepdim=True)
        surprise = surprises.gather(1, worst)
        pick, own = places == worst, diagonal.gather(1, worst)
        found.append(torch.cat([surprise, own, (weights * residual).sum(1, keepdim=True), z.gather(1, worst)], 1))
        picks.append(pick)
        column = (precision * pick[:, None]).sum(2, keepdim=True)
        precision, mask = precision - column * (column.mT / own[..., None]), mask & ~pick
        residual = residual.where(mask, 0)
    if not picks:
        return torch.zeros_like(z)
    surprise, own, misfit, values = torch.stack(found, 2).unbind(1)
    errors = places[: len(picks)] + 1
    degrees = _DEGREES_OF_FREEDOM + (count - errors).clamp(min=0)
    scale = _DEGREES_OF_FREEDOM + (misfit - surprise).clamp(min=0)
    log_density = 0.5 * ((own * degrees / (2 * math.pi * scale)).log() - (degrees + 1) * (surprise / scale).log1p())
    evidence = (gross_log_density(values, _PRIOR) - log_density).cumsum(1)
    evidence = evidence.where((2 * errors <= count) & (errors <= _most_errors(count)), -math.inf)
    chance = F.pad(evidence, (1, 0)).softmax(1)[:, 1:]
    return (torch.stack(picks, 2).cumsum(2) * chance[:, None]).sum(2)


def _most_errors(points: Tensor | int) -> Tensor | int:
    return 2 + points // 8
