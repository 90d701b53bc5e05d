"""A picture of a table's predictions: a panel for each of the first tasks."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd

from fsreg.errors import InputError
from fsreg.evaluation.drawing import STYLE, draw_predictions, draw_support, panels, save
from fsreg.evaluation.insight_plots import scale_axis
from fsreg.inference.prediction import summary_names
from fsreg.inference.tables import AdaptedTable
from fsreg.inputs.numbers import NumberColumn
from fsreg.tables.names import find_column, listing, name_key
from fsreg.tables.rows import task_ids
from fsreg.tables.values import read_column

MAX_PANELS = 9
MAX_POINTS = 2000


@matplotlib.rc_context(STYLE)
def plot_table(
    adapted: AdaptedTable,
    predicted: pd.DataFrame,
    path: Path,
    *,
    prefix: str,
    across: str | None,
    quantiles: Sequence[float],
) -> None:
    """Draw medians and the outermost quantiles over the support, against the column `across` or the row number."""
    ids, support = task_ids(predicted, adapted.task_column_of(predicted)).to_numpy(), adapted.rows
    tasks = {task: np.flatnonzero(ids == task) for task in pd.unique(ids)[:MAX_PANELS]}
    tasks = {task: rows[:: len(rows) // MAX_POINTS + 1] for task, rows in tasks.items()}
    stem = f"{adapted.target}_" if adapted.encoder.outcomes else ""
    outermost = sorted({min(quantiles), max(quantiles)}) if len(quantiles) > 1 else []
    curves = predicted.filter([prefix + stem + name for name in summary_names(outermost)[2:]]).to_numpy().T

    def coordinates(frame: pd.DataFrame, column: NumberColumn) -> np.ndarray:
        options = adapted.encoder.options.settled_by(frame)
        values = read_column(find_column(frame, column.name), column.holds, options, column.format).values
        return pd.to_datetime(values, unit="D").to_numpy() if column.holds == "date" else values

    def roughness(column: NumberColumn) -> float:
        x = coordinates(predicted, column)
        steps = [np.diff(curves[0, rows[x[rows].argsort()]]) for rows in tasks.values() if len(set(x[rows])) > 1]
        return sum(np.abs(step).sum() for step in steps) if steps else np.inf

    ordered = [column for column in adapted.encoder.columns if isinstance(column, NumberColumn)]
    choices = [column for column in ordered if across is None or name_key(column.name) == name_key(across)]
    if across is not None and not choices:
        names = listing(column.name for column in ordered) or "none"
        raise InputError(f"--plot_column must be one of the model's numbers or dates: {names}.")
    column = min(choices, key=roughness, default=None)
    figure, all_axes = panels(min(len(tasks), 3), -(-len(tasks) // 3))
    for axes in all_axes[len(tasks) :]:
        axes.remove()
    for axes, (task, rows) in zip(all_axes, tasks.items(), strict=False):
        draw_predictions(
            axes,
            coordinates(predicted, column)[rows] if column else rows + 1,
            *curves[:, rows],
            share=float(np.ptp(quantiles)),
        )
        if column and support and (known := support.task_names[support.task] == task).any():
            draw_support(
                axes,
                coordinates(support.frame[known], column),
                support.targets[known, adapted.targets.index(adapted.target)],
            )
        if column:
            scale_axis(axes, column)
        axes.set(title=task[:40], xlabel=column.name if column else "row of the query", ylabel=adapted.target)
    max(figure.axes, key=lambda axes: len(axes.collections)).legend(fontsize="small")
    save(figure, path)
