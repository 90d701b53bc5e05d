from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.nn.blocks import MAX_BINS, pack, score_level, unpack

MAX_TASKS_AN_INPUT = 128


@dataclass
class Measurements:
    """The training tasks' targets, looked up by input. A compound's results in old assays foretell it in a new one.

    Attributes:
        tasks: How many tasks there are. A task's number is its bin.
        identities: The input of each entry, sorted.
        entries: A packed bin and target, which is standardised within its task.
        width: The most entries that one input has.
    """

    tasks: int
    identities: Tensor
    entries: Tensor
    width: int

    @classmethod
    def fit(cls, identities: np.ndarray, tasks: Tensor, y: np.ndarray) -> Self:
        """From each training row's input, as a whole number, its task's number and its target."""
        rows = pd.DataFrame({"identity": identities, "bin": tasks.numpy(), "y": y})[tasks.numpy() < MAX_BINS]
        within = rows.groupby("bin").y
        spread = within.transform("std", ddof=0)
        spread = np.hypot(spread, 0.1 * spread.median()).replace(0, 1)
        rows["score"] = (rows.y - within.transform("mean")) / spread
        pairs = rows.groupby(["identity", "bin"], as_index=False).score.mean()
        pairs = pairs.groupby("identity").head(MAX_TASKS_AN_INPUT)
        identity, bins, scores = (torch.tensor(cells.to_numpy()) for _, cells in pairs.items())
        width = int(pairs.identity.value_counts().max())
        return cls(int(bins.max()) + 1, identity, pack(bins, score_level(scores)), width)

    def look_up(self, identities: Tensor, tasks: Tensor | None) -> Tensor:
        """The packed entries of each input, `(rows, width)`, without those of the row's own task."""
        slots = torch.searchsorted(self.identities, identities)[:, None] + torch.arange(self.width)
        inside = slots.clamp(max=len(self.entries) - 1)
        found, entries = (slots == inside) & (self.identities[inside] == identities[:, None]), self.entries[inside]
        return entries.where(found if tasks is None else found & (unpack(entries)[0] != tasks[:, None]), 0)
