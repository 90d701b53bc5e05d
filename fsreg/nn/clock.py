import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from fsreg.episodes import Points
from fsreg.nn.regressor import DataSummary

_REACH = 3.0  # in units of the clock, within which nearly all times of an episode lie


class Clock(nn.Module):
    """Counts time from the end of each task's support.

    Every forecast lies past the training times, where a network that knew the date could only guess. On this clock it
    looks like a training episode.

    Args:
        place: The position of the time among the inputs.
    """

    unit: Tensor

    def __init__(self, place: int) -> None:
        super().__init__()
        self.place = place
        self.register_buffer("unit", torch.ones((), dtype=torch.float32))

    def summary(self, data: DataSummary) -> DataSummary:
        """The data as it looks on this clock."""
        ends = zip(data.x_range or (), (-_REACH, _REACH), strict=False)
        return replace(data, x_range=[[*end[: self.place], time, *end[self.place + 1 :]] for end, time in ends])

    def initialize(self, sample: Points) -> None:
        times = sample.x[..., self.place].double()
        spread = sample.average((times - sample.average(times)[:, None]).square()).mean().sqrt()
        self.unit.fill_(2 * spread.item() or 1.0)

    def now(self, support: Points) -> Tensor:
        """Each task's latest time, `(tasks, 1)`, and −∞ for one with no support."""
        times = support.x[..., self.place].where(support.present, -math.inf)
        return nn.functional.pad(times, (1, 0), value=-math.inf).amax(1, keepdim=True)

    def forward(self, x: Tensor, now: Tensor) -> Tensor:
        before, time, after = x.tensor_split([self.place, self.place + 1], -1)
        since = ((time - now[..., None]) / self.unit).where(now[..., None].isfinite(), 0)
        return torch.cat([before, since, after], -1)
