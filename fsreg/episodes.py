"""Batches of few-shot tasks: the one format in which data reaches a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor


@dataclass
class Points:
    """Labelled points of several tasks.

    Attributes:
        x: Inputs, `(tasks, points, features)` or uint8 images `(tasks, points, channels, height, width)`.
        y: Targets as recorded, `(tasks, points)`.
        mask: False at padding, `(tasks, points)`. None when nothing is padded.
        dither: Noise that gives discrete targets a density, `(tasks, points)`. None for continuous targets.
        censoring: −1 where the true target is below `y`, 1 where above, and otherwise 0. None if all are exact.
    """

    x: Tensor
    y: Tensor
    mask: Tensor | None = None
    dither: Tensor | None = None
    censoring: Tensor | None = None

    def take(self, rows: Tensor, mask: Tensor | None = None) -> Self:
        """Tasks made of the `rows`, `(tasks, points)`, of these points, which are one long table without tasks.

        Where `mask` is False, a row is padding.
        """
        rows = (rows if mask is None else rows * mask).to(self.y.device, non_blocking=True)
        taken = self.map(lambda part: part.index_select(0, rows.flatten()).unflatten(0, rows.shape))
        taken.mask = None if mask is None else mask.to(self.y.device, non_blocking=True)
        return taken

    @property
    def size(self) -> int:
        """Points a task, padding included."""
        return self.y.shape[1]

    @property
    def count(self) -> Tensor | int:
        """Each task's real points, as a divisor: at least 1."""
        return max(self.size, 1) if self.mask is None else self.mask.sum(-1).clamp(min=1)

    @property
    def continuous_y(self) -> Tensor:
        """The targets whose density is trained and scored."""
        return self.y if self.dither is None else self.y + self.dither

    @property
    def present(self) -> Tensor:
        """The mask, spelled out even when nothing is padded."""
        return torch.ones_like(self.y, dtype=torch.bool) if self.mask is None else self.mask

    @property
    def sides(self) -> Tensor:
        """The censoring, spelled out even when all targets are exact."""
        return torch.zeros_like(self.y, dtype=torch.int8) if self.censoring is None else self.censoring

    def masked(self, values: Tensor) -> Tensor:
        """`values`, `(..., tasks, points)`, with zeros at padding."""
        return values if self.mask is None else values.where(self.mask, 0)

    def average(self, values: Tensor) -> Tensor:
        """Each task's mean of `values` over its real points; zero for a task with none."""
        return self.masked(values).sum(-1) / self.count

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply `function` to every tensor."""
        return type(self)(**{name: function(part) for name, part in vars(self).items() if part is not None})

    def columns(self, index: slice) -> Self:
        """The same slice of every task's points."""
        return self.map(lambda part: part[:, index])

    def join(self, other: Self) -> Self:
        """Each task's points followed by its points in `other`."""
        padded = self.mask is not None or other.mask is not None
        censored = self.censoring is not None or other.censoring is not None
        return type(self)(
            torch.cat([self.x, other.x], 1),
            torch.cat([self.y, other.y], 1),
            torch.cat([self.present, other.present], 1) if padded else None,
            None if self.dither is None or other.dither is None else torch.cat([self.dither, other.dither], 1),
            torch.cat([self.sides, other.sides], 1) if censored else None,
        )


@dataclass
class Episodes:
    """A support set to learn from and a query set to predict, for each of several tasks.

    Attributes:
        group: Which person, object or day each task comes from, `(tasks,)`. None when tasks are independent.
        index: Each task's position in its evaluation set, `(tasks,)`; -1 marks a filler that is not scored.
        fold: The member of the model that never trains on each task, `(tasks,)`. None when all members do.
        seed: Seeds a model's own randomness on this batch, so that a resumed run repeats it.
    """

    support: Points
    query: Points
    group: Tensor | None = None
    index: Tensor | None = None
    fold: Tensor | None = None
    seed: int = 0

    @property
    def tasks(self) -> int:
        return len(self.support.y)

    def map(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply `function` to every tensor."""
        changed: dict[str, Any] = {
            name: function(part) for name, part in vars(self).items() if isinstance(part, Tensor)
        }
        return replace(self, support=self.support.map(function), query=self.query.map(function), **changed)

    def select(self, tasks: slice) -> Self:
        return self.map(lambda part: part[tasks])

    def to(self, device: torch.device) -> Self:
        return self.map(lambda part: part.to(device, non_blocking=device.type == "cuda"))


def concatenate(batches: list[Any]) -> Any:
    """The tasks of several `Episodes` or `Points` of one size, in one. The seed is that of the first."""
    first = batches[0]
    if isinstance(first, Episodes | Points):
        return type(first)(**{name: concatenate([getattr(one, name) for one in batches]) for name in vars(first)})
    return torch.cat(batches) if isinstance(first, Tensor) else first
