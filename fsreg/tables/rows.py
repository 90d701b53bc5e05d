"""The rows that a model can learn from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import numpy as np
import pandas as pd

from fsreg.errors import InputError
from fsreg.limits import MAX_GRID_STEPS
from fsreg.tables.cells import as_text
from fsreg.tables.formats import ColumnFormat, ParseOptions
from fsreg.tables.leaks import copy_labels, surplus_copies, task_labels
from fsreg.tables.names import find_column, listing, locate, name_row, quote_cell
from fsreg.tables.summary_rows import refuse_summary_rows
from fsreg.tables.values import infer_kind, read_column, read_values

log = logging.getLogger(__name__)

_STRAY, _STRAYS = 0.002, 0.03  # shares of the rows: of one value that may be off the grid, and of all such values


@dataclass
class LabelledRows:
    """A table's usable rows, sorted by task and then by time.

    Attributes:
        targets: `(rows, targets)`, with NaN at a gap.
        censoring: −1 where a target was written as `<0.05`, 1 where as `>10`, and otherwise 0.
        task: Each row's position in `task_names`, which is sorted.
        time: All zero without a time column.
        left_out: A sentence for each reason why rows were dropped.
        unit: A number from 0 for each row. Rows that share it stay on one side of a random split.
        formats: How each target was written.
    """

    frame: pd.DataFrame
    targets: np.ndarray
    censoring: np.ndarray
    task: np.ndarray
    time: np.ndarray
    task_names: pd.Index
    left_out: list[str]
    unit: np.ndarray
    formats: list[ColumnFormat]

    @cached_property
    def y(self) -> np.ndarray:
        """Each row's first target that is no gap."""
        return self.targets[np.arange(len(self.targets)), np.isnan(self.targets).argmin(1)]

    @property
    def sizes(self) -> np.ndarray:
        """Rows in each task."""
        return np.bincount(self.task, minlength=len(self.task_names))

    def without(self, dropped: np.ndarray, reason: str) -> "LabelledRows":
        """The other rows, with a sentence about these."""
        first = name_row(self.frame.index, int(dropped.argmax()))
        note = f"Rows left out {reason}: {dropped.sum():,} (the first: {first})."
        kept = {name: getattr(self, name)[~dropped] for name in ("frame", "targets", "censoring", "time", "unit")}
        remaining, task = np.unique(self.task[~dropped], return_inverse=True)
        return replace(self, **kept, task=task, task_names=self.task_names[remaining], left_out=[*self.left_out, note])


def labelled_rows(
    frame: pd.DataFrame,
    *,
    targets: Sequence[str],
    task_column: str | None,
    time_column: str | None = None,
    options: ParseOptions,
    formats: Sequence[ColumnFormat | None] = (),
) -> LabelledRows:
    """Keep the rows that have a target, a task and a time. Without a task column, all rows are one task.

    Args:
        formats: How the targets were written in training, unless this is the training table.
    """
    options = options.settled_by(frame)
    columns = [find_column(frame, name) for name in targets]
    refuse_summary_rows(frame, options)
    remedy = ", or write a detection limit as <0.05"
    labels = [read_column(one, "number", options, form, remedy=remedy) for one, form in zip_longest(columns, formats)]
    y, censoring = (np.stack([getattr(one, part) for one in labels], 1) for part in ("values", "censoring"))
    lacking = {targets[0]: np.isnan(y).all(1)}
    tasks, time = task_ids(frame, task_column), np.zeros(len(frame))
    if task_column is not None:
        lacking[task_column] = (tasks == "").to_numpy(bool)
    if time_column is not None:
        cells = find_column(frame, time_column)
        time = read_values(cells, "number" if infer_kind(cells) == "number" else "date", options)
        lacking[time_column] = np.isnan(time)
    kept, left_out = np.ones(len(frame), bool), []
    for name, empty in lacking.items():
        if (dropped := kept & empty).any():
            first = locate(find_column(frame, name), dropped)
            gap = "with no target at all" if name in targets[: len(targets) - 1] else f"for an empty {name!r}"
            left_out.append(f"Rows left out {gap}: {dropped.sum():,} (the first: {first}).")
            kept &= ~empty
    task, names = tasks[kept].factorize(sort=True)
    if (alike := loose_ids(names).duplicated(keep=False)).any():
        log.warning("These task ids look alike, and are kept apart: %s.", listing(names[alike]))
    order = np.lexsort([time[kept], task])
    rows = np.flatnonzero(kept)[order]
    unit = np.arange(len(rows)) if task_column is None else task[order]
    written = [one.format for one in labels]
    return LabelledRows(
        frame.iloc[rows], y[rows], censoring[rows], task[order], time[rows], names, left_out, unit, written
    )


def with_copies_found(rows: LabelledRows, inputs: np.ndarray, *, tasks: bool) -> LabelledRows:
    """The rows with each `unit` widened to its copies, and without the copies that abound within tasks.

    Args:
        inputs: The rows' `input_labels`.
        tasks: Whether a unit is a task, or else a row.
    """
    if not tasks:
        return replace(rows, unit=copy_labels(inputs, rows.y))
    if (surplus := surplus_copies(rows.task, inputs, rows.y)).any():
        rows, inputs = rows.without(surplus, "as copies of another row of their task"), inputs[~surplus]
    return replace(rows, unit=task_labels(rows.task, copy_labels(inputs, rows.y))[rows.task])


def task_ids(frame: pd.DataFrame, task_column: str | None) -> pd.Series:
    """Each row's task as text; empty without a task column. The number 7 is `7` as an integer, a float or `7.0`."""
    cells = pd.Series("", frame.index) if task_column is None else find_column(frame, task_column)
    if cells.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(f"f{cells.dtype.itemsize}").nmant + 1)
        if (rounded := np.abs(cells.to_numpy(float, na_value=np.nan)) > exact).any():
            raise InputError(f"{quote_cell(cells, rounded)} has lost digits as a float. Give ids as integers or text.")
    return as_text(cells).str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def loose_ids(ids: pd.Series | pd.Index) -> pd.Series | pd.Index:
    """Task ids without what spreadsheets and typing change: letter case and leading zeros."""
    return ids.str.lower().str.replace(r"^0+(\d)", r"\1", regex=True)


def target_resolution(y: np.ndarray) -> float | None:
    """The width over which to spread each target so that it has a density, or None if targets hardly repeat.

    That is the step of the grid that they lie on. Where one value is common among otherwise fine ones, as zero is in
    rainfall, it is a fiftieth of their spread. A few rare values off the grid of the others do not count.
    """
    values, counts = np.unique(y, return_counts=True)
    if len(values) < 2 or len(values) > 0.9 * len(y):
        return None
    common = np.flatnonzero(counts > max(1, _STRAY * len(y)))
    if len(common) > 1 and counts[common].sum() >= (1 - _STRAYS) * len(y):
        values = values[common]
    span, gaps = np.ptp(values), np.diff(values)
    gaps = gaps[gaps > 1e-12 * span]  # 0.3 and 0.1 + 0.2 are one value
    steps = (gaps.min() / parts for parts in range(1, 6))
    step = next((step for step in steps if np.allclose(gaps / step, np.round(gaps / step), rtol=0, atol=0.02)), 0.0)
    atom = y.std() / 50 if counts.max() > 0.05 * len(y) and span > MAX_GRID_STEPS * step else 0.0
    return float(f"{max(step, atom):.6g}") or None
