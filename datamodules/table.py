"""Users' own data: a table of many small tasks, or of one regression problem."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits, seeded
from fsreg.datamodules.forecasts import Forecasts
from fsreg.datamodules.samplers import Groups
from fsreg.datamodules.single_task import Rows
from fsreg.datamodules.sources.files import fingerprint
from fsreg.errors import InputError
from fsreg.inputs import Encoder, Vectors, as_finite_tensor
from fsreg.inputs.table import TableEncoder
from fsreg.tables.names import find_column, listing, name_key, source
from fsreg.tables.reading import read_table
from fsreg.tables.rows import TEST, TRAIN, VALIDATION, LabelledRows, labelled_rows, split_rows, target_resolution
from fsreg.tables.values import DateOrder, DecimalMark, Spelling

log = logging.getLogger(__name__)

MAX_BYTES = 4 * 10**9
_TASK_EPISODES = {"tasks_per_step": 16, "support": 32, "query": 16, "min_support": 0}
_SINGLE_TASK_EPISODES = {"tasks_per_step": 1, "support": 300, "query": 100, "min_support": None}


class Table(EpisodicData):
    """A table with a row for each point. Every column that has no other role is an input.

    Args:
        path: A CSV, TSV, Parquet or Excel file, or a folder with one such file for each task.
        target: The column to predict.
        task_column: Says which task a row belongs to. Without one, a file is a single regression problem.
        time_column: Dates or numbers that order each task, for forecasting: the support comes before the query.
        split: Hold out whole tasks, or the latest times. By default `time` if there is a time column.
        held_out: The part that goes to validation, and the part that goes to the test.
        categorical: Columns of categories, even if they look like numbers. Their letter case counts.
        ignore: Columns that are not inputs.
        decimal: Whether `1,234` has a decimal `comma` or not, where the table does not show it.
        date_order: How to read `01/02/2024`, where the table does not show it.
        tasks_per_step: Tasks in a training step, over all devices. By default 16, or 1 in single-task regression.
        support: The most support rows in a training episode. By default 32, or 300 in single-task regression.
        query: Query rows in a training episode. By default 16, or 100 in single-task regression.
        min_support: The fewest support rows in a training episode. By default none, so that the prior is trained too.
        test_support: Support rows when scoring. By default 10, or half of a typical task if that is fewer.
    """

    has_random_split = True

    def __init__(
        self,
        path: Path | None = None,
        *,
        target: str = "y",
        task_column: str | None = None,
        time_column: str | None = None,
        split: Literal["task", "time"] | None = None,
        held_out: float = 0.15,
        categorical: Sequence[str] | str = (),
        ignore: Sequence[str] | str = (),
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        tasks_per_step: int | None = None,
        support: int | None = None,
        query: int | None = None,
        min_support: int | None = None,
        test_support: int | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(path, pd.DataFrame):
            raise InputError("a data frame goes to Table.from_frame(frame, ...); Table(...) takes a path")
        self.path = None if path is None else Path(path).expanduser()
        if task_column is None and self.path is not None and self.path.is_dir():
            task_column = "task"
        single_task = task_column is None and time_column is None
        given = {"tasks_per_step": tasks_per_step, "support": support, "query": query, "min_support": min_support}
        usual = _SINGLE_TASK_EPISODES if single_task else _TASK_EPISODES
        kwargs |= {name: usual[name] if value is None else value for name, value in given.items()}
        super().__init__(**kwargs)
        if not 0 < held_out < 0.5 or (test_support or 0) < 0:
            raise InputError("data.held_out must be between 0 and 0.5, and data.test_support cannot be negative")
        if split is not None and {"task": task_column, "time": time_column}[split] is None:
            raise InputError(f"a split by {split} needs data.{split}_column")
        self.target, self.task_column, self.time_column = target, task_column, time_column
        self.split = split or ("row" if single_task else "task" if time_column is None else "time")
        self.held_out, self.test_support, self.spelling = held_out, test_support, Spelling(decimal, date_order)
        self.categorical, self.ignore = (
            [names] if isinstance(names, str) else names for names in (categorical, ignore)
        )
        self.frame: pd.DataFrame | None = None

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, **options: Any) -> Self:
        """From a data frame, with the options of a file."""
        table = cls(**options)
        table.frame = frame.rename(columns=str)
        return table

    def read(self) -> Splits:
        rows = self._labelled_rows()
        split = split_rows(rows, self.split, held_out=self.held_out, seed=self.seed)
        roles = [self.target, *([self.task_column] if self.task_column else []), *self.ignore]
        inputs = rows.frame.drop(columns=[find_column(rows.frame, name).name for name in roles])
        encoder, x, columns = self.encode(inputs, split == TRAIN)
        resolution = target_resolution(rows.y[split == TRAIN])
        rank_zero_only(log.info)("\n  ".join([*self._describe(rows, split, resolution), *columns]))
        for reason in rows.left_out:
            rank_zero_only(log.warning)(reason)
        origin = f"{self.path or 'data in memory'}: {len(x):,} rows"
        digest = fingerprint(x.numpy(), rows.y, rows.task, split)
        table = Rows(x, torch.from_numpy(rows.y), encoder, origin, digest, self.target, resolution)
        if self.split == "row":
            return table.single_task(*(torch.from_numpy(np.flatnonzero(split == part)) for part in range(3)))
        train, validation, test = (self._sampler(table, rows, split, part) for part in range(3))
        support = self._scored_support(rows)
        splits = table.splits(
            train,
            EvaluationSet(validation, self.validation_tasks, support, max(self.query, 1)),
            EvaluationSet(test, self.test_tasks, support, max(self.query, 1)),
        )
        splits.task_column = self.task_column
        return splits

    def encode(self, inputs: pd.DataFrame, training: np.ndarray) -> tuple[Encoder, Tensor, list[str]]:
        """An encoder fitted on the training rows, all rows encoded, and a line about each column."""
        encoder = TableEncoder.fit(inputs, training=training, categorical=self.categorical, spelling=self.spelling)
        if not encoder.columns:
            reasons = "; ".join(encoder.describe()) or "it has no other columns"
            raise InputError(f"{source(inputs)} has no input to predict {self.target!r} from ({reasons}).")
        self.check_memory(8 * len(inputs) * len(encoder.names), "Use fewer rows, or list columns under `ignore`")
        return encoder, encoder.encode(inputs), encoder.describe()

    def check_memory(self, size: int, remedy: str) -> None:
        if size > MAX_BYTES:
            raise InputError(f"The inputs would take {size / 1e9:.1f} GB; the limit is {MAX_BYTES / 1e9:g}. {remedy}.")

    def _labelled_rows(self) -> LabelledRows:
        if self.path is None and self.frame is None:
            raise InputError(
                "name the table with --data.path, its target with --data.target, and any --data.task_column"
            )
        roles = [name_key(name) for name in (self.target, self.task_column, self.time_column) if name]
        if len(set(roles)) < len(roles):
            raise InputError("data.target, data.task_column and data.time_column must be different columns")
        frame = self.frame if self.path is None else read_table(self.path, file_column=self.task_column)
        return labelled_rows(
            frame,
            target=self.target,
            task_column=self.task_column,
            time_column=self.time_column,
            spelling=self.spelling,
        )

    def _sampler(self, table: Rows, rows: LabelledRows, split: np.ndarray, part: int) -> Groups | Forecasts:
        chosen = split == part
        if self.time_column is None:
            sizes = np.bincount(rows.task[chosen])
            groups = Groups(table.x[chosen], table.y[chosen], torch.from_numpy(sizes[sizes > 0]))
            return groups if part == TRAIN else groups.shuffled(seeded(self.seed, "tasks"))
        forecasts = Forecasts(table.x, rows, chosen, need_support=part != TRAIN)
        if not len(forecasts):
            raise InputError(
                f"No held-out row has an earlier {self.time_column!r} in its own task, so no forecast can be scored. "
                "Leave out data.time_column, or set data.split to task."
            )
        return forecasts

    def _scored_support(self, rows: LabelledRows) -> int:
        if self.test_support is not None:
            return self.test_support
        if self.time_column is not None:
            return self.support
        return min(self.support, 10, int(np.median(rows.sizes[rows.sizes > 1])) // 2)

    def _describe(self, rows: LabelledRows, split: np.ndarray, resolution: float | None) -> list[str]:
        sizes = rows.sizes
        tasks = (
            f"in {len(sizes):,} tasks of {sizes.min():,} to {sizes.max():,} rows ({listing(rows.task_names[:3])}, …)"
        )
        train, validation, test = (f"{(split == part).sum():,}" for part in (TRAIN, VALIDATION, TEST))
        step = f", taken as rounded to {resolution:.3g}" if resolution else ""
        return [
            f"Read {len(split):,} rows {tasks if self.task_column else 'with no task column'}.",
            f"Split by {self.split}: {train} rows to train, {validation} to validate and {test} to test.",
            f"{self.target}: the target, {rows.y.min():g} to {rows.y.max():g}{step}",
        ]


class Arrays(Table):
    """Numbers in arrays or tensors, which the model then takes as they are. The options are those of `Table`.

    Args:
        x: `(rows, features)`, or `(tasks, rows, features)` for tasks of one size.
        y: `(rows,)` or `(tasks, rows)`.
        tasks: Each row's task, `(rows,)`. Without them, `(rows, features)` is a single regression problem.
    """

    def __init__(self, x: Any, y: Any, tasks: Any = None, **kwargs: Any) -> None:
        x, y = (as_finite_tensor(*part).detach().cpu().double() for part in [(x, "x's values"), (y, "y's values")])
        x = x[..., None] if x.shape == y.shape else x
        if y.dim() not in (1, 2) or x.shape[:-1] != y.shape or (tasks is not None and np.shape(tasks) != y.shape):
            raise InputError(
                f"x has shape {tuple(x.shape)} and y {tuple(y.shape)}. Give (rows, features) and (rows,) with a task "
                "for each row or none, or (tasks, rows, features) and (tasks, rows)."
            )
        if y.dim() == 2 and tasks is None:
            tasks = np.arange(len(y)).repeat(y.shape[1])
        super().__init__(task_column=None if tasks is None else "task", **kwargs)
        frame = pd.DataFrame(x.flatten(0, -2).numpy()).add_prefix("x").assign(**{self.target: y.flatten().numpy()})
        self.frame = frame if tasks is None else frame.assign(task=np.ravel(tasks))

    def encode(self, inputs: pd.DataFrame, training: np.ndarray) -> tuple[Encoder, Tensor, list[str]]:
        encoder = Vectors(list(inputs.columns))
        return encoder, encoder.encode(inputs).contiguous(), [f"{listing(inputs.columns)}: numbers"]
