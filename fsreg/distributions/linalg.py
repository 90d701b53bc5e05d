"""Batched Gaussian algebra on padded tasks. Nothing here waits for the device."""

import math

import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.limits import MAX_POINTS

JITTER = 1e-10
"""Added to each diagonal entry, relative to it: well above float64's rounding, far below any noise."""

LOG_2PI = math.log(2 * math.pi)


def check_size(points: int, what: str) -> None:
    if points > MAX_POINTS:
        raise InputError(
            f"{what} has {points:,} points, and an exact GP takes at most {MAX_POINTS:,}: "
            "use fewer, or a model with inducing points (TDGP or the sparse GP)"
        )


def check_room(points: int, what: str) -> None:
    """`check_size`, and that the system grants memory for the three factors that a run can hold at once."""
    check_size(points, what)
    try:
        torch.empty(3, points, points, dtype=torch.float64)
    except RuntimeError as error:
        raise InputError(
            f"{what} has {points:,} points, for which an exact GP needs {24e-9 * points**2:.1f} GB more than is in "
            "use: allow more memory, or use a model with inducing points (TDGP or the sparse GP)"
        ) from error


def factorize(covariance: Tensor, mask: Tensor | None = None) -> Tensor:
    """The Cholesky factor of `covariance`, `(tasks, n, n)`, in which padding is an independent unit Gaussian."""
    identity = torch.eye(covariance.shape[-1], dtype=covariance.dtype, device=covariance.device)
    if mask is not None:
        covariance = covariance.where(mask[..., None] & mask[..., None, :], identity)
    return cholesky(covariance.addcmul(covariance.detach(), identity, value=JITTER))


def factorize_in_place(covariance: Tensor, mask: Tensor | None) -> Tensor:
    """`factorize` with no gradient, for a matrix too large to copy. It overwrites `covariance`."""
    diagonal = covariance.diagonal(dim1=-2, dim2=-1)
    if mask is not None:
        covariance.masked_fill_(~mask[..., None], 0).masked_fill_(~mask[..., None, :], 0)
        diagonal.masked_fill_(~mask, 1)
    diagonal.mul_(1 + JITTER)
    # LAPACK works by columns, so it takes the transpose of this symmetric matrix as it lies.
    failures = torch.empty(covariance.shape[:-2], dtype=torch.int32, device=covariance.device)
    factors, _ = torch.linalg.cholesky_ex(covariance.mT, out=(covariance.mT, failures))
    return factors.masked_fill_((failures > 0)[..., None, None], math.nan)


def cholesky(matrices: Tensor) -> Tensor:
    """The lower factors. A failed one is NaN, as is its gradient, for the training guard or the caller to catch."""
    factors, failures = torch.linalg.cholesky_ex(matrices)
    return factors * torch.where(failures > 0, math.nan, 1.0)[..., None, None]


def whiten(factor: Tensor, values: Tensor, mask: Tensor | None = None) -> Tensor:
    """L⁻¹ `values`, `(tasks, n, columns)`, with the rows of padding left out."""
    if mask is not None:
        values = values.where(mask[..., None], 0)
    return torch.linalg.solve_triangular(factor, values, upper=False)


def precision_of(covariance: Tensor, mask: Tensor | None = None) -> Tensor:
    """The inverse of `covariance`. Unlike torch's inverses, this never waits for the device."""
    identity = torch.eye(covariance.shape[-1], dtype=covariance.dtype, device=covariance.device)
    inverse = whiten(factorize(covariance, mask), identity)
    return inverse.mT @ inverse


def joint_log_density(covariance: Tensor, residual: Tensor, mask: Tensor | None = None) -> Tensor:
    """log N(residual; 0, covariance) over each task's real points, `(tasks,)`."""
    factor = factorize(covariance, mask)
    terms = log_density(whiten(factor, residual[..., None], mask)[..., 0], factor.diagonal(dim1=-2, dim2=-1))
    return (terms if mask is None else terms.where(mask, 0)).sum(-1)


def log_density(standardized: Tensor, std: Tensor) -> Tensor:
    """The log density of a Gaussian with this `std`, at `standardized` deviations from its mean."""
    return torch.addcmul(-0.5 * LOG_2PI - std.log(), standardized, standardized, value=-0.5)
