"""Wide groups of features that belong together, and the storage of those that are sparse."""

from typing import Literal, TypedDict

import torch
from torch import Tensor

MAX_BINS = 2**16
_LEVELS = 256
_STEPS_A_DEVIATION = 32


class Block(TypedDict):
    """Features that are compared as a whole. Blocks follow a point's ordinary features, and are not standardised.

    Attributes:
        kind: An `embedding` is a dense vector, scaled to a mean squared length of 1. A `fingerprint` holds sparse
            counts. `measurements` are the standardised targets that other tasks have for this input, a bin a task.
            `novelty` serves cautions alone: a network would tell the training tasks apart by it.
        width: How many numbers it takes.
        bins: The length of the vector that a sparse block stands for.
    """

    kind: Literal["embedding", "fingerprint", "measurements", "novelty"]
    width: int
    bins: int


def pack(bins: Tensor, levels: Tensor) -> Tensor:
    """Entries of a sparse vector, each a bin and a level up to 255 in one exact float32. Level 0 is padding."""
    return (bins.int() * _LEVELS + levels.int().clamp(max=_LEVELS - 1)).where(levels > 0, 0).float()


def unpack(entries: Tensor) -> tuple[Tensor, Tensor]:
    """The bins and levels of `pack`."""
    whole = entries.long()
    return whole // _LEVELS, whole % _LEVELS


def score_level(scores: Tensor) -> Tensor:
    """Standard scores as levels for `pack`. Those beyond 4 are clipped."""
    return (scores * _STEPS_A_DEVIATION + _LEVELS // 2).round().clamp(1, _LEVELS - 1)


def level_score(levels: Tensor) -> Tensor:
    """The inverse of `score_level`, with 0 at padding."""
    return torch.where(levels > 0, (levels - _LEVELS // 2) / _STEPS_A_DEVIATION, 0)
