"""How a table's rows are divided, and cut into episodes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fsreg.datamodules.base import EvaluationSet, seeded
from fsreg.datamodules.forecasts import Forecasts
from fsreg.datamodules.samplers import Groups, Sampler
from fsreg.datamodules.tasks import Tasks
from fsreg.errors import InputError, TooFewToSplit
from fsreg.tables.names import source
from fsreg.tables.rows import LabelledRows

TRAIN, VALIDATION, TEST = range(3)

_INTERPOLATION = "interpolation: other rows of a task, from some of its rows picked at random"
_FORECAST = "forecasts: a task's next rows, from those just before them"
_FROM_START = 0.75  # of the training episodes of tasks in time


def split_rows(rows: LabelledRows, by: str, *, held_out: float, seed: int, unseen: np.ndarray) -> np.ndarray:
    """Each row's split, by `time`, `task` or `row`.

    By time, all tasks are cut at the same two moments, so that none shows the future of another. Tasks of one row
    cannot be scored, so they are never held out, and neither are tasks whose rows are not `unseen`.
    """
    if by == "time":
        distinct, units = len(np.unique(rows.time)), "different times"
    else:
        scorable = np.unique(rows.unit[(rows.sizes[rows.task] > 1) & unseen] if by == "task" else rows.unit)
        distinct, units = len(scorable), "tasks of two rows or more" if by == "task" else "different rows"
    count = max(1, int(held_out * distinct))
    if distinct < 3:
        raise TooFewToSplit(
            f"{source(rows.frame)} has {distinct} {units} with a target, and training, validation and test need one "
            "each. Add data, or check the options `task_column` and `time_column`."
        )
    if by == "time":
        times = np.unique(rows.time)
        first, second = np.searchsorted(times, np.quantile(rows.time, [1 - 2 * held_out, 1 - held_out], method="lower"))
        first = min(first, distinct - 3)
        return np.searchsorted(times[[first, np.clip(second, first + 1, distinct - 2)]], rows.time)
    scorable = np.random.default_rng(seed).permutation(scorable)
    split = np.full(rows.unit.max() + 1, TRAIN)
    split[scorable[:count]], split[scorable[count : 2 * count]] = VALIDATION, TEST
    return split[rows.unit]


def task_folds(rows: LabelledRows, members: int, seed: int) -> torch.Tensor:
    """The member that holds out each task. Tasks that can be scored are spread evenly, and copies stay together."""
    unit = rows.unit[rows.sizes.cumsum() - 1]
    scorable = np.unique(unit[rows.sizes > 1])
    if len(scorable) < 3:
        raise TooFewToSplit(
            f"{source(rows.frame)} has {len(scorable)} tasks of two rows or more with a target, and learning what "
            "tasks share takes three. Add data, or check the option `task_column`."
        )
    fold = np.arange(unit.max() + 1)
    fold[np.random.default_rng(seed).permutation(scorable)] = np.arange(len(scorable))
    return torch.from_numpy(fold[unit] % members)


@dataclass
class Episodic:
    """Makes the samplers of a table of tasks.

    Attributes:
        x: The rows' inputs, and `y` their targets.
        support: Support rows in a scored episode.
        query: Query rows in a scored episode.
    """

    rows: LabelledRows
    x: torch.Tensor
    y: torch.Tensor
    time_column: str | None
    support: int
    query: int
    seed: int

    def part(self, chosen: np.ndarray, *, training: bool = False) -> Sampler:
        """Episodes that query the `chosen` rows only."""
        sizes = torch.from_numpy(np.bincount(self.rows.task[chosen]))
        if self.time_column is None:
            groups = Groups(self.x[chosen], self.y[chosen], sizes[sizes > 0], ids=sizes.nonzero()[:, 0])
            return groups if training else groups.shuffled(seeded(self.seed, "tasks"))
        if not len(forecasts := Forecasts(self.x, self.y, self.rows, chosen, need_support=not training)):
            raise InputError(
                f"No held-out row has an earlier {self.time_column!r} in its own task, so no forecast can be scored. "
                "Leave out data.time_column, or set data.split to task."
            )
        return forecasts

    def scored(self, sampler: Sampler, episodes: int, **details: Any) -> EvaluationSet:
        details.setdefault("meaning", _INTERPOLATION if self.time_column is None else _FORECAST)
        return EvaluationSet(sampler, episodes, self.support, self.query, **details)

    def whole_tasks(self, from_start: float = _FROM_START, chosen: np.ndarray | None = None) -> Tasks:
        """Episodes of all tasks or, for scoring, of those that have more than one row and are `chosen`."""
        time = None if self.time_column is None else torch.from_numpy(self.rows.time)
        sizes = torch.from_numpy(self.rows.sizes)
        tasks = Tasks(self.x, self.y, sizes, time=time, from_start=from_start)
        if chosen is None:
            return tasks
        ids = torch.from_numpy(self.rows.task[chosen]).unique()
        return tasks.select(ids[sizes[ids] > 1]).shuffled(seeded(self.seed, "tasks"))

    def every_task(self, chosen: np.ndarray, episodes: int, from_start: float = 0.0, **details: Any) -> EvaluationSet:
        """About so many episodes, and equally many of each `chosen` task."""
        tasks = self.whole_tasks(from_start, chosen)
        if not len(tasks):
            raise InputError(f"{source(self.rows.frame)} has no task of two rows or more, so nothing can be scored.")
        return self.scored(tasks, len(tasks) * max(1, round(episodes / len(tasks))), **details)

    def later_rows(self, chosen: np.ndarray, episodes: int, support: int) -> dict[str, EvaluationSet]:
        """For tasks in time, the test of a new task whose first `support` rows are known."""
        if self.time_column is None:
            return {}
        scored = self.every_task(chosen, episodes, 1.0, meaning="a task's later rows, from its first few")
        scored.support = support
        return {"later_rows": scored}
