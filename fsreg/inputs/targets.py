"""What the training targets say of the target itself: which values are strays, and where it is bounded."""

import math

import torch
from torch import Tensor

_MOST_STRAYS = 0.05  # of the rows, on each side
_GAP = 2.0  # times the span of the values on the other side of it
_PILE, _PILE_ROWS = 0.01, 4


def usual(y: Tensor) -> Tensor:
    """False for a stray: one of a few values that a wide gap parts from all the others, such as -999 for "missing".

    Negative values among otherwise positive ones need only an eighth of that gap.
    """
    values, few = y.double().sort().values, math.ceil(_MOST_STRAYS * len(y))
    if len(y) < 10 or values[few] == values[-1 - few]:
        return torch.ones_like(y, dtype=torch.bool)
    lower, upper = values[: few + 1].flip(0), values[-1 - few :]  # each from the bulk outwards
    changes_sign = (lower[:-1] >= 0) & (lower[1:] < 0) & (-lower[1:] > _GAP / 8 * upper[0])
    low_gaps = changes_sign | (-lower.diff() > _GAP * (upper[0] - lower[:-1]))
    high_gaps = upper.diff() > _GAP * (upper[:-1] - lower[0])
    return (y >= lower[(low_gaps.cumsum(0) == 0).sum()]) & (y <= upper[(high_gaps.cumsum(0) == 0).sum()])


def infer_bounds(y: Tensor) -> tuple[float, float]:
    """An extreme value on which the targets pile up is a bound, and so is zero if none is negative."""
    low, high = y.min().item(), y.max().item()
    values, counts = y.unique(return_counts=True)
    # Where values are few, each is common. The extreme ones must also not be the thin end of a tail.
    piled = counts[[0, -1]] >= (counts[[1, -2]] / 2).clamp(min=max(_PILE * len(y), _PILE_ROWS))
    return low if piled[0] else 0.0 if values[0] >= 0 else -math.inf, high if piled[1] else math.inf
