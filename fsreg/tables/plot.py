"""A picture of predictions: a panel for each of the first tasks."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from fsreg.errors import InputError
from fsreg.tables.columns import Column, Columns
from fsreg.tables.names import find_column, listing, name_key
from fsreg.tables.rows import LabelledRows, task_ids
from fsreg.tables.values import read_values
from fsreg.tables.writing import writing

MAX_PANELS = 9
MAX_POINTS = 2000
BLUE = "#2a6fb0"


def plot_predictions(
    query: pd.DataFrame,
    summaries: pd.DataFrame,
    support: LabelledRows | None,
    path: Path,
    *,
    columns: Columns | None,
    across: str | None,
    task_column: str | None,
    target: str,
) -> None:
    """Draw medians and 90% intervals over the support, against the column `across`. Images go by row number."""
    ids = task_ids(query, task_column).to_numpy()
    panels = {task: np.flatnonzero(ids == task) for task in pd.unique(ids)[:MAX_PANELS]}
    panels = {task: rows[:: len(rows) // MAX_POINTS + 1] for task, rows in panels.items()}
    columns = columns or Columns([])
    column = _horizontal(query, summaries["median"].to_numpy(), list(panels.values()), columns, across)
    wide = min(len(panels), 3)
    high = -(-len(panels) // wide)
    figure = Figure(figsize=(max(4 * wide, 6.5), max(2.8 * high, 3.6) + 0.4), layout="constrained")
    for position, (task, rows) in enumerate(panels.items()):
        axes = figure.add_subplot(high, wide, position + 1)
        x = _coordinates(query, column, columns)[rows] if column else rows + 1
        _draw_predictions(axes, summaries.iloc[rows].assign(x=x).sort_values("x"))
        if column and support and (known := support.task_names[support.task] == task).any():
            known_x = _coordinates(support.frame[known], column, columns)
            axes.plot(known_x, support.y[known], "o", color="black", markersize=4, label="support")
        if column and column.knee:
            axes.set_xscale("symlog", linthresh=column.knee / 10)
        axes.set_title(task[:40], parse_math=False)
        axes.set_xlabel(column.name if column else "row of the query", parse_math=False)
        axes.set_ylabel(target, parse_math=False)
    legend = {
        label: mark for axes in figure.axes for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(legend.values(), legend.keys(), loc="outside upper center", ncols=3, frameon=False)
    with writing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=130)


def _horizontal(
    query: pd.DataFrame, median: np.ndarray, panels: list[np.ndarray], columns: Columns, across: str | None
) -> Column | None:
    """The column named `across`, or else the one along which the medians move most smoothly."""
    ordered = {name_key(column.name): column for column in columns.columns if column.kind != "category"}
    if across is not None:
        if name_key(across) not in ordered:
            choices = listing(column.name for column in ordered.values()) or "none"
            raise InputError(f"--plot_column must be one of the model's numbers or dates: {choices}.")
        return ordered[name_key(across)]

    def roughness(column: Column) -> float:
        x = _coordinates(query, column, columns)
        varies = any(len(np.unique(x[rows])) > 1 for rows in panels)
        return sum(np.abs(np.diff(median[rows[x[rows].argsort()]])).sum() for rows in panels) if varies else np.inf

    return min(ordered.values(), key=roughness, default=None)


def _coordinates(frame: pd.DataFrame, column: Column, columns: Columns) -> np.ndarray:
    values = read_values(find_column(frame, column.name), column.kind, columns.spelling.settled_by(frame))
    return pd.to_datetime(values, unit="D").to_numpy() if column.kind == "date" else values


def _draw_predictions(axes: Axes, points: pd.DataFrame) -> None:
    x, median = points["x"], points["median"].to_numpy()
    # Where other inputs vary too, a line through the medians would zigzag.
    is_curve = len(x) >= 8 and x.is_unique and np.abs(np.diff(median)).sum() <= len(x) / 8 * np.ptp(median)
    if "q05" in points:
        draw = axes.fill_between if is_curve else axes.vlines
        draw(
            x,
            points["q05"],
            points["q95"],
            color=BLUE,
            alpha=0.25,
            linewidth=0 if is_curve else 2,
            label="90% interval",
        )
    axes.plot(x, median, "-" if is_curve else ".", color=BLUE, markersize=4, label="median")
    if x.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=7, minticks=3))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.spines[["top", "right"]].set_visible(False)
