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
from fsreg.inputs.base import is_labelled
from fsreg.inputs.labels import in_order_of, index_of
from fsreg.inputs.table import TableEncoder
from fsreg.tables.formats import DateOrder, DecimalMark, ParseOptions
from fsreg.tables.frames import as_frame
from fsreg.tables.leaks import ROW_NUMBER, input_labels, is_row_number
from fsreg.tables.names import find_column, listing, matching_columns, name_key, source
from fsreg.tables.numbers import DURATION
from fsreg.tables.reading import read_table
from fsreg.tables.rows import (
    TEST,
    TRAIN,
    VALIDATION,
    LabelledRows,
    labelled_rows,
    split_rows,
    target_resolution,
    with_copies_found,
)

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
        numeric: Columns that are inputs as numbers, even if they seem to number the rows.
        ignore: Columns that are not inputs.
        decimal: Whether `1,234` has a decimal `comma` or `point`. By default, as the table shows.
        date_order: How to read `01/02/2024`. By default, as the column shows.
        sheet: The sheet of a workbook. By default, the visible one that has the target.
        encoding: The encoding of a text file, such as `cp1252`. By default, UTF-8.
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
        numeric: Sequence[str] | str = (),
        ignore: Sequence[str] | str = (),
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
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
        self.held_out, self.test_support, self.options = held_out, test_support, ParseOptions(decimal, date_order)
        self.sheet, self.encoding = sheet, encoding
        self.categorical, self.numeric, self.ignore = (
            [names] if isinstance(names, str) else names for names in (categorical, numeric, ignore)
        )
        self.frame: pd.DataFrame | None = None

    @classmethod
    def from_frame(cls, frame: Any, **options: Any) -> Self:
        """From a data frame or a dict of columns, with the options of a file."""
        table = cls(**options)
        named = [table.target, table.task_column, table.time_column, *table.declared_inputs]
        table.frame = as_frame(frame, named).rename(columns=str)
        return table

    def read(self) -> Splits:
        rows = self._labelled_rows()
        split = split_rows(rows, self.split, held_out=self.held_out, seed=self.seed)
        encoder: Encoder | None = self.trained_encoder
        if isinstance(encoder, TableEncoder):
            x, columns = encoder.encode(rows.frame), encoder.describe()
        else:
            encoder, x, columns = self.encode(self._inputs(rows.frame), split == TRAIN)
            if isinstance(encoder, TableEncoder):
                encoder.target_format = rows.target_format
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
        encoder = TableEncoder.fit(
            inputs,
            training=training,
            categorical=self.categorical,
            numeric=self._counters(inputs),
            options=self.options,
        )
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
        expected = [name for name in (self.target, self.task_column, self.time_column) if name]
        reading = {"file_column": self.task_column, "sheet": self.sheet, "encoding": self.encoding}
        frame = self.frame if self.path is None else read_table(self.path, expected=expected, **reading)
        self.options = self.options.settled_by(frame)  # the target, too, may show the decimal mark
        rows = labelled_rows(
            frame, target=self.target, task_column=self.task_column, time_column=self.time_column, options=self.options
        )
        if self.split == "time":  # copies share their time, and so their side
            return rows
        declared = [find_column(rows.frame, name).name for name in self.declared_inputs]
        inputs = input_labels(self._inputs(rows.frame), self.options, declared)
        return with_copies_found(rows, inputs, tasks=self.split == "task")

    @property
    def declared_inputs(self) -> list[str]:
        """The columns that the user named as inputs."""
        return [*self.categorical, *self.numeric]

    def _inputs(self, frame: pd.DataFrame) -> pd.DataFrame:
        roles = [self.target, *([self.task_column] if self.task_column else []), *self.ignore]
        return frame.drop(columns=[find_column(frame, name).name for name in roles])

    def _counters(self, inputs: pd.DataFrame) -> list[str]:
        """The inputs that may count the rows and still be used."""
        return [*self.numeric, *(matching_columns(inputs, self.time_column) if self.time_column else [])]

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
        unit = f" {rows.target_format.unit}".replace(DURATION, "seconds").rstrip()
        return [
            f"Read {len(split):,} rows {tasks if self.task_column else 'with no task column'}.",
            f"Split by {self.split}: {train} rows to train, {validation} to validate and {test} to test.",
            f"{self.target}: the target, {rows.y.min():g} to {rows.y.max():g}{unit}{step}",
        ]


class Arrays(Table):
    """Numbers in arrays or tensors, which the model then takes as they are. The options are those of `Table`.

    Args:
        x: `(rows, features)`, or `(tasks, rows, features)` for tasks of one size.
        y: `(rows,)` or `(tasks, rows)`.
        tasks: Each row's task, `(rows,)`. Without them, `(rows, features)` is a single regression problem.
    """

    def __init__(self, x: Any, y: Any, tasks: Any = None, **kwargs: Any) -> None:
        index, x = index_of(x), as_frame(x) if is_labelled(x) else x
        y, tasks = in_order_of(index, y, "y"), in_order_of(index_of(y) if index is None else index, tasks, "tasks")
        names = list(map(str, x.columns)) if is_labelled(x) and list(x) != list(range(x.shape[1])) else []
        target = kwargs.setdefault("target", _free_name(y, "y", names))
        task_column = _free_name(tasks, "task", [*names, target])
        x, y = (as_finite_tensor(*part).detach().cpu().double() for part in [(x, "x's values"), (y, "y's values")])
        x = x[..., None] if x.shape == y.shape else x
        if y.dim() not in (1, 2) or x.shape[:-1] != y.shape or (tasks is not None and np.shape(tasks) != y.shape):
            raise InputError(
                f"x has shape {tuple(x.shape)} and y {tuple(y.shape)}. Give (rows, features) and (rows,) with a task "
                "for each row or none, or (tasks, rows, features) and (tasks, rows)."
            )
        if y.dim() == 2 and tasks is None:
            tasks = np.arange(len(y)).repeat(y.shape[1])
        super().__init__(task_column=None if tasks is None else task_column, **kwargs)
        self.named = bool(names)
        self.frame = pd.DataFrame(x.flatten(0, -2).numpy(), columns=names or [f"x{i}" for i in range(x.shape[-1])])
        self.frame.insert(0, target, y.flatten().numpy(), allow_duplicates=True)
        if tasks is not None:
            self.frame[task_column] = as_frame({"id": tasks if np.ndim(tasks) == 1 else np.ravel(tasks)})["id"].array

    def encode(self, inputs: pd.DataFrame, training: np.ndarray) -> tuple[Encoder, Tensor, list[str]]:
        optional = inputs.drop(columns=self._counters(inputs) if inputs.shape[1] > 1 else inputs.columns)
        unused = [name for name, cells in optional.items() if is_row_number(name, cells.to_numpy())]
        lines = [f"{listing(inputs.columns.drop(unused))}: numbers"]
        lines += [f"{name}: not used, since {ROW_NUMBER}" for name in unused]
        encoder = Vectors(list(inputs.columns), self.named)
        # The model ignores a feature that is constant in training.
        return encoder, encoder.encode(inputs.assign(**dict.fromkeys(unused, 0.0))), lines


def _free_name(values: Any, default: str, taken: list[str]) -> str:
    """The name of a series, or else `default`, made different from those that are `taken`."""
    name = own if isinstance(own := getattr(values, "name", None), str) else default
    while name_key(name) in map(name_key, taken):
        name += "'"
    return name
