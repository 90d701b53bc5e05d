"""Which training values are strays, and where the target is bounded."""

import math

import torch
from torch import Tensor

_MOST_STRAYS = 0.05  # of the rows, on each side
_GAP = 2.0  # times the span of the values on the other side of it
_GAP_IN_ORDERS = 0.25
_INPUT_GAP = 20.0
_MOST_CODES, _FEW_VALUES = 0.25, 5
_PILE, _PILE_ROWS = 0.01, 4


def usual(y: Tensor) -> Tensor:
    """False for a stray target: one of a few that a wide gap parts from the others, or a code such as -999."""
    kept, negative = y >= 0, y[y < 0]
    is_one_value = 0 < len(negative) <= _MOST_CODES * len(y) and negative.min() == negative.max()
    # The next step down a grid of a few values is no code.
    if not (is_one_value and len(others := y[kept].unique()) > _FEW_VALUES and -negative[0] > others.median() / 2):
        kept = torch.ones_like(kept)
    return kept.masked_scatter(kept, _before_gaps(y[kept], _GAP))


def without_strays(x: Tensor) -> Tensor:
    """Inputs `(rows, features)` with each wildly mistyped value replaced by its feature's median, to fit scales on."""
    sample = x[:: 1 + len(x) // 10_000].sort(0).values
    few = len(sample) // 20
    suspects = x.amax(0) - x.amin(0) > _INPUT_GAP * (sample[-1 - few] - sample[few])
    cleaned = x
    for column in (suspects & (sample[-1 - few] > sample[few])).nonzero()[:, 0].tolist():
        if not (kept := _before_gaps(x[:, column], _INPUT_GAP)).all():
            cleaned = x.clone() if cleaned is x else cleaned
            cleaned[~kept, column] = sample[len(sample) // 2, column]
    return cleaned


def _before_gaps(y: Tensor, gap: float) -> Tensor:
    """False for the few values past a gap that is `gap` times the span of the values before it."""
    values, few = y.double().sort().values, math.ceil(_MOST_STRAYS * len(y))
    if len(y) < 10 or values[few] == values[-1 - few]:
        return torch.ones_like(y, dtype=torch.bool)
    lower, upper = values[: few + 1].flip(0), values[-1 - few :]  # each from the bulk outwards
    low_gaps, high_gaps = -lower.diff() > gap * (upper[0] - lower[:-1]), upper.diff() > gap * (upper[:-1] - lower[0])
    if lower[0] > 0:  # a target of many orders of magnitude has wide gaps among its largest values
        high_gaps &= upper.log().diff() > _GAP_IN_ORDERS * (upper[:-1] / lower[0]).log()
    return (y >= lower[(low_gaps.cumsum(0) == 0).sum()]) & (y <= upper[(high_gaps.cumsum(0) == 0).sum()])


def infer_bounds(y: Tensor) -> tuple[float, float]:
    """An extreme value on which the targets pile up is a bound, and so is zero if none is negative."""
    low, high = y.min().item(), y.max().item()
    values, counts = y.unique(return_counts=True)
    if len(values) == 2:
        return low, high
    # Where values are few, each is common. The extreme ones must also not be the thin end of a tail.
    piled = counts[[0, -1]] >= (counts[[1, -2]] / 2).clamp(min=max(_PILE * len(y), _PILE_ROWS))
    return low if piled[0] else 0.0 if values[0] >= 0 else -math.inf, high if piled[1] else math.inf
