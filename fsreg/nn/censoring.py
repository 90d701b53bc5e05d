"""Support targets that are known only to lie past a limit, such as `<0.05`."""

import math

import torch
from torch import Tensor

from fsreg.distributions.linalg import precision_of
from fsreg.nn.gross_errors import error_chance

_ROUNDS = 5
_DAMPING = 0.7


def past_limits(covariance: Tensor, mean: Tensor, z: Tensor, mask: Tensor, sides: Tensor) -> Tensor:
    """`expected_targets` under a prior with this `mean`, where gross errors have no say."""
    believed = mask & (error_chance(covariance, z - mean, z, mask & (sides == 0)) < 0.5)
    return mean + expected_targets(covariance, z - mean, believed, sides)


@torch.no_grad()
def expected_targets(covariance: Tensor, residual: Tensor, mask: Tensor, sides: Tensor) -> Tensor:
    """Each censored target's expectation given all that is known of its task, by expectation propagation.

    A GP's mean is linear in the targets, so conditioning on these expectations gives the right mean.

    Args:
        covariance: The targets' prior covariance, noise included.
        residual: Each target or limit, less its prior mean. The result is measured in the same way.
        sides: −1 where the target is below its limit, 1 where it is above, and 0 where it is exact.
    """
    censored, residual = (sides != 0) & mask, residual.where(mask, 0)
    # Each limit acts as a Gaussian reading, of this value and this extra variance.
    value, extra = residual, covariance.diagonal(dim1=1, dim2=2).where(censored, 0)
    for remaining in reversed(range(_ROUNDS + 1)):
        precision = precision_of(covariance + extra.diag_embed(), mask)
        weights, own = (precision * value[:, None]).sum(2), precision.diagonal(dim1=1, dim2=2).reciprocal()
        if not remaining:
            break
        mean, variance = value - weights * own, (own - extra).clamp(min=1e-12)  # from the other points alone
        score = (sides * (mean - residual) / variance.sqrt()).clamp(-30, 5)
        hazard = math.sqrt(2 / math.pi) / torch.special.erfcx(-score / math.sqrt(2))
        reading = mean + sides * variance.sqrt() / (hazard + score)
        reading = reading.where(score > -30, residual)
        new, old = _DAMPING / (variance / (hazard * (hazard + score)) - variance), (1 - _DAMPING) / extra
        value = ((new * reading + old * value) / (new + old)).where(censored, residual)
        extra = (new + old).reciprocal().where(censored, 0)
    return value - extra * weights
