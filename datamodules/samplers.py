"""The few ways to cut episodes: from groups of rows, from windows of a series, or from one fixed split."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from torch import Generator, Tensor

from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError

_LARGEST_SHUFFLE = 4096


class Sampler(ABC):
    """A source of tasks. Its draws depend on nothing but their arguments."""

    varies_support = False
    """Whether it chooses the sizes of training supports itself."""

    @abstractmethod
    def draw(self, tasks: int, support: int, query: int, generator: Generator, first: int | None = None) -> Episodes:
        """Episodes of at most `support` and `query` points.

        Args:
            first: In an evaluation set, the position of the first of these tasks. A sampler with a finite number of
                groups then takes them in turn, so that all count alike.
        """

    @abstractmethod
    def points(self) -> tuple[Tensor, Tensor]:
        """Inputs `(points, ...)` and targets `(points,)`, on which scaling is fitted."""

    def to(self, device: torch.device) -> Self:
        """Keep the data on `device` if it fits, where only indices then travel at each step."""
        return self


def split_points(points: Points, support: int, group: Tensor | None = None) -> Episodes:
    """The first `support` points of each task against the rest."""
    return Episodes(points.columns(slice(support)), points.columns(slice(support, None)), group)


class Groups(Sampler):
    """Each task is a random subset of one group's rows: a person, an object, a day, or a whole table.

    A group too small for a full episode keeps a quarter of its rows for the query.

    Args:
        x: Inputs `(rows, ...)`, with each group's rows together.
        y: Targets `(rows,)`.
        sizes: Rows in each group.
        ids: The number by which episodes name each group. By default, its position.
    """

    def __init__(self, x: Tensor, y: Tensor, sizes: Tensor | Sequence[int], *, ids: Tensor | None = None) -> None:
        self.x, self.y, self.sizes = x, y, torch.as_tensor(sizes)
        self.ids = torch.arange(len(self.sizes)) if ids is None else ids
        self.starts = self.sizes.cumsum(0) - self.sizes
        self.smallest, self.largest = int(self.sizes.min()), int(self.sizes.max())

    @classmethod
    def stacked(cls, x: Tensor, y: Tensor) -> Self:
        """From `(groups, rows, ...)` and `(groups, rows)`. Rows whose target is missing are left out."""
        present = ~y.isnan()
        sizes = present.sum(1)
        return cls(x[present], y[present], sizes[sizes > 0])

    def shuffled(self, generator: Generator) -> Self:
        """The groups in a random order, so that an evaluation of the first few is a fair sample."""
        order = torch.randperm(len(self), generator=generator)
        return self.select(order)

    def select(self, groups: Tensor) -> Self:
        """A sampler of some of the groups, which shares their rows."""
        selected = copy.copy(self)
        selected.sizes, selected.starts, selected.ids = self.sizes[groups], self.starts[groups], self.ids[groups]
        return selected

    def pick(self, tasks: int, generator: Generator, first: int | None) -> Tensor:
        """The positions of some groups: random ones in training, and each in turn in an evaluation."""
        if first is None:
            return torch.randint(len(self), (tasks,), generator=generator)
        return torch.arange(first, first + tasks) % len(self)

    def __len__(self) -> int:
        return len(self.sizes)

    def points(self) -> tuple[Tensor, Tensor]:
        return self.x.cpu(), self.y.cpu()

    def to(self, device: torch.device) -> Self:
        if device.type == "cuda" and self.x.nbytes < torch.cuda.mem_get_info(device)[0] / 4:
            self.x, self.y = self.x.to(device), self.y.to(device)
        return self

    def draw(self, tasks: int, support: int, query: int, generator: Generator, first: int | None = None) -> Episodes:
        group = self.pick(tasks, generator, first)
        sizes = self.sizes[group, None]
        support = min(support, self.largest - min(query, -(-self.largest // 4)))
        query = min(query, self.largest - support if self.smallest == self.largest else self.largest)
        count = min(support + query, self.largest)
        rows = self.starts[group, None] + self.choose(sizes, count, generator)
        if self.smallest >= support + query:
            return split_points(Points(self.x, self.y).take(rows), support, self.ids[group])
        in_support = (sizes - (-(-sizes // 4)).clamp(max=query)).clamp(max=support)
        support_slots, query_slots = torch.arange(support).expand(tasks, -1), in_support + torch.arange(query)
        support_mask, query_mask = support_slots < in_support, query_slots < sizes
        return Episodes(
            Points(self.x, self.y).take(rows.gather(1, support_slots * support_mask), support_mask),
            Points(self.x, self.y).take(rows.gather(1, query_slots * query_mask), query_mask),
            self.ids[group],
        )

    def choose(self, sizes: Tensor, count: int, generator: Generator) -> Tensor:
        """`count` distinct positions in each group, `(tasks, count)`. Past a group's size they are arbitrary."""
        slots = torch.arange(count)
        if self.largest <= _LARGEST_SHUFFLE:
            keys = torch.rand(len(sizes), self.largest, generator=generator) + (torch.arange(self.largest) >= sizes)
            return keys.topk(count, largest=False).indices
        # Sorted draws with repeats, pushed apart: the cost does not grow with the size of the group.
        uniform = torch.rand(len(sizes), count, generator=generator, dtype=torch.float64)
        chosen = (uniform * (sizes - count + 1).clamp(min=0)).long().sort().values + slots
        return chosen.gather(1, (torch.rand(chosen.shape, generator=generator) + (slots >= sizes)).argsort())


class Windows(Sampler):
    """Each task is consecutive readings of a series, split at random. The input is the position in the window.

    Windows that hold a missing reading (NaN) are left out.
    """

    def __init__(self, series: Tensor, length: int) -> None:
        self.series, self.length = series, length
        whole = ~series.isnan().unfold(0, length, 1).any(1) if len(series) >= length else torch.zeros(0)
        self.starts = whole.nonzero()[:, 0]
        if len(self.starts) == 0:
            raise InputError(
                f"a part of the series, {len(series)} readings long, has no {length} in a row without a gap"
            )

    def points(self) -> tuple[Tensor, Tensor]:
        y = self.series[~self.series.isnan()]
        return (torch.arange(len(y)) % self.length).float()[:, None], y

    def draw(self, tasks: int, support: int, query: int, generator: Generator, first: int | None = None) -> Episodes:
        start = self.starts[torch.randint(len(self.starts), (tasks,), generator=generator)]
        position = torch.rand(tasks, self.length, generator=generator).argsort()[:, : support + query]
        points = Points(position[..., None].float(), self.series[start[:, None] + position])
        # Windows that start near one another overlap, so errors are estimated over stretches of the series.
        return split_points(points, support, group=start // (4 * self.length))


class Fixed(Sampler):
    """Always the same single task."""

    def __init__(self, support: Points, query: Points) -> None:
        self.episodes = Episodes(support, query)

    def points(self) -> tuple[Tensor, Tensor]:
        return self.episodes.support.x[0], self.episodes.support.y[0]

    def draw(self, tasks: int, support: int, query: int, generator: Generator, first: int | None = None) -> Episodes:
        return self.episodes.map(lambda part: part.expand(tasks, *part.shape[1:]))
