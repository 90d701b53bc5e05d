import numpy as np
import torch
from torch import Generator, Tensor

from fsreg.datamodules.samplers import Sampler
from fsreg.episodes import Episodes, Points
from fsreg.tables.rows import LabelledRows


class Forecasts(Sampler):
    """Each episode cuts a task at one moment: the rows just before it are the support, and the next ones the query.

    Args:
        x: The inputs of all `rows`, and `y` their targets.
        chosen: Which rows may be queried, `(rows,)`: one stretch of each task. Any earlier row may be support.
        need_support: Whether to leave out the cut before a task's first row.
    """

    def __init__(self, x: Tensor, y: Tensor, rows: LabelledRows, chosen: np.ndarray, *, need_support: bool) -> None:
        self.x, self.y, self.chosen = x, y, torch.from_numpy(chosen)
        self.task, self.starts = torch.from_numpy(rows.task), torch.from_numpy(rows.sizes.cumsum() - rows.sizes)
        opens_task, opens_moment = np.diff(rows.task, prepend=-1) > 0, np.diff(rows.time, prepend=np.nan) > 0
        cuts = opens_moment & ~opens_task if need_support else opens_moment | opens_task
        self.cuts = torch.from_numpy(np.flatnonzero(cuts & chosen))

    def __len__(self) -> int:
        return len(self.cuts)

    def points(self) -> tuple[Tensor, Tensor]:
        return self.x[self.chosen], self.y[self.chosen]

    def draw(self, tasks: int, support: int, query: int, generator: Generator, first: int | None = None) -> Episodes:
        cut = self.cuts[torch.randint(len(self), (tasks, 1), generator=generator)]
        task = self.task[cut]
        # The latest row comes first, so a support that is thinned from its end keeps the recent past.
        before, after = cut - 1 - torch.arange(support), cut + torch.arange(query)
        inside = after.clamp(max=len(self.y) - 1)
        return Episodes(
            Points(self.x, self.y).take(before, before >= self.starts[task]),
            Points(self.x, self.y).take(inside, (after == inside) & (self.task[inside] == task) & self.chosen[inside]),
            # In a single series nearby episodes overlap, so errors are estimated over stretches of it.
            (task if len(self.starts) > 1 else cut // (4 * query))[:, 0],
        )
