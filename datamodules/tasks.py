from typing import Self

import torch
from torch import Generator, Tensor

from fsreg.datamodules.samplers import Groups
from fsreg.episodes import Episodes, Points


class Tasks(Groups):
    """Episodes of a table's tasks, in which every row that is not in the support may be queried.

    Args:
        time: Each row's time, rising within a task. With it, the query is later than the support.
        from_start: The share of episodes with a `time` whose support is a task's first rows, and whose query is any
            later ones. The others are cut at a random moment, and query the rows that follow it.
    """

    fewest: int | None = None

    def __init__(
        self, x: Tensor, y: Tensor, sizes: Tensor, *, time: Tensor | None = None, from_start: float = 1.0
    ) -> None:
        super().__init__(x, y, sizes)
        self.from_start, self.next_moment = from_start, None
        if time is not None:
            opens = torch.cat([torch.tensor([True]), time.diff() != 0, torch.tensor([True])])
            opens[self.starts] = True
            self.next_moment = opens.nonzero()[:, 0][opens[:-1].cumsum(0)]

    def varying(self, fewest: int | None) -> Self:
        """Draw each support's size evenly, from `fewest` up to the size that is asked for."""
        self.fewest, self.varies_support = fewest, True
        return self

    def draw(self, tasks: int, support: int, query: int, generator: Generator, first: int | None = None) -> Episodes:
        group = self.pick(tasks, generator, first)
        sizes, starts = self.sizes[group, None], self.starts[group, None]
        slots, query_slots = torch.arange(min(support, self.largest - 1)), torch.arange(min(query, self.largest))
        kept = (sizes - 1).clamp(max=support)
        if self.fewest is not None:
            kept = _between(kept.clamp(max=self.fewest), kept, generator)
        if self.next_moment is None:
            order = self.choose(sizes, min(len(slots) + len(query_slots), self.largest), generator)
            left = sizes - kept
            rows, query_rows = order[:, : len(slots)], order.gather(1, (kept + query_slots) * (query_slots < left))
        else:
            from_start = torch.rand(tasks, 1, generator=generator) < self.from_start
            cut = kept.where(from_start, _between(kept, sizes - 1, generator))
            # Rows of the support's last moment would give one another away, so the query starts after it if it can.
            later = (self.next_moment[starts + cut - 1] - starts).minimum(sizes - 1).where(cut > 0, 0)
            left = sizes - later
            rows = cut - 1 - slots
            query_rows = later + self.choose(left, len(query_slots), generator).where(from_start, query_slots)
        return Episodes(
            Points(self.x, self.y).take(starts + rows, slots < kept),
            Points(self.x, self.y).take(starts + query_rows, query_slots < left),
            self.ids[group],
        )


def _between(low: Tensor, high: Tensor, generator: Generator) -> Tensor:
    """Whole numbers drawn evenly from `low` to `high`, both included."""
    return low + (torch.rand(low.shape, generator=generator, dtype=torch.float64) * (high - low + 1)).long()
