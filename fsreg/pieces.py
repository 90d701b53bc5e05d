"""Cutting large work into pieces, which bounds its memory and keeps it in a CPU's cache."""

from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import Tensor

NUMBERS_AT_ONCE = 2**19
_ACCELERATOR_FACTOR = 64  # a GPU has no cache to stay in, and pays for each call

Results = TypeVar("Results", bound=Tensor | tuple[Tensor, ...])


def piece_size(numbers_each: int, on: Tensor | None = None) -> int:
    """How many items go into a piece, if the work holds this many numbers for each, on the device of `on`."""
    budget = NUMBERS_AT_ONCE * (1 if on is None or on.is_cpu else _ACCELERATOR_FACTOR)
    return max(1, budget // max(numbers_each, 1))


def in_pieces(function: Callable[..., Results], *tensors: Tensor, numbers_each: int, dim: int = 0) -> Results:
    """`function(*tensors)`, where it treats each position along `dim` on its own and keeps that dimension."""
    size = piece_size(numbers_each, tensors[0])
    if tensors[0].shape[dim] <= size:
        return function(*tensors)
    results: list = list(map(function, *(tensor.split(size, dim) for tensor in tensors)))
    if isinstance(results[0], Tensor):
        return cast(Results, torch.cat(results, dim))
    return cast(Results, tuple(torch.cat(parts, dim) for parts in zip(*results, strict=True)))
