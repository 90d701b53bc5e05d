"""Figures of `fsreg.evaluation.insights`, in the user's names and units."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fsreg.evaluation.drawing import MODEL, QUERY, SUPPORT, array, draw_predictions, draw_support, panels
from fsreg.evaluation.insights import raw_values
from fsreg.evaluation.plots import Task, against_observed
from fsreg.evaluation.text import BASELINES
from fsreg.inputs.columns import Column
from fsreg.inputs.numbers import DateColumn, NumberColumn

_MOST_BARS = 15
_SIMPLE = {"support_mean": "0.5", "mixed_model": SUPPORT}


def support_sizes(curves: dict[str, Any], target: str) -> Figure:
    figure, (axes,) = panels(1, size=(5.6, 3.8))
    for name, scores in curves["methods"].items():
        mean, sem = np.array([[score["mean"], score["sem"] or 0] for score in scores]).T
        style: dict[str, Any] = (
            {"color": MODEL, "linewidth": 2} if name == "fsreg" else {"color": _SIMPLE[name], "linestyle": "--"}
        )
        (line,) = axes.plot(curves["support"], mean, marker=".", label=BASELINES.get(name, name), **style)
        axes.fill_between(curves["support"], mean - sem, mean + sem, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(title="How many measurements does a task need?", xlabel="support rows", ylim=(0, None))
    axes.set(ylabel=f"{curves['score'].upper()} of {target}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize="small")
    return figure


def importance(rises: dict[str, Any]) -> Figure:
    shown = list(rises.items())[:_MOST_BARS][::-1]
    figure, (axes,) = panels(1, size=(5.6, 1.3 + 0.25 * len(shown)), fitted=True)
    mean, sem = 100 * np.array([[rise["mean"], rise["sem"] or 0] for _, rise in shown]).T
    axes.barh(range(len(shown)), mean, xerr=sem, color=MODEL, tick_label=[name[:28] for name, _ in shown])
    axes.set(title="Which inputs matter?", xlabel="% more held-out error when shuffled")
    return figure


def effects(effects: dict[str, Any], columns: dict[str, Column], target: str) -> Figure:
    figure, all_axes = panels(len(effects), size=(3.6, 3.4), fitted=True)
    for axes, (name, effect) in zip(all_axes, effects.items(), strict=True):
        if isinstance(column := columns[name], NumberColumn):
            values = pd.to_datetime(effect["values"]) if isinstance(column, DateColumn) else effect["values"]
            axes.plot(values, effect["median"], color=MODEL, marker=".")
            scale_axis(axes, column)
        else:
            medians, levels = zip(*sorted(zip(effect["median"], effect["values"], strict=True)), strict=True)
            axes.plot(medians, "o", color=MODEL)
            labels = [level[:14] or "(empty)" for level in levels]
            axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", fontsize="small")
        axes.set(xlabel=name)
        axes.sharey(all_axes[0])
    all_axes[0].set(ylabel=f"median {target}")
    figure.suptitle("Each main input's effect")
    return figure


def tasks(shown: dict[str, Task], axis: tuple[NumberColumn, slice] | None) -> Figure:
    """Each titled task against the input `axis`, or without one its predictions against the truth."""
    figure, all_axes = panels(len(shown), size=(3.8, 3.4))
    for axes, (title, task) in zip(all_axes, shown.items(), strict=True):
        if axis is None:
            against_observed(axes, task)
        else:
            _along(axes, task, *axis)
        axes.set_title(title)
    all_axes[0].legend(fontsize="small")
    return figure


def scale_axis(axes: Axes, column: NumberColumn) -> None:
    if isinstance(column, DateColumn):
        axes.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(ticks))
    if column.log_threshold:
        axes.set_xscale("symlog", linthresh=column.log_threshold / 10)
        axes.xaxis.set_major_formatter("{x:g}")


def _along(axes: Axes, task: Task, column: NumberColumn, place: slice) -> None:
    """A curve if no other input varies within the task, and otherwise the predictions at its own rows."""

    def positions(x: torch.Tensor) -> np.ndarray:
        values = raw_values(column, x[0, :, place])
        return pd.to_datetime(values, unit="D").to_numpy() if isinstance(column, DateColumn) else values

    rows, x = torch.cat([task.support.x, task.query.x], 1), task.query.x
    varies = rows[0].amax(0) > rows[0].amin(0)
    if varies[place].any() and varies.sum() == varies[place].sum():
        steps = torch.linspace(*rows[0, :, place.start].aminmax(), 60, dtype=torch.float64)
        values, x = raw_values(column, steps[:, None]), rows[:, :1].repeat(1, len(steps), 1)
        x[0, :, place] = torch.from_numpy(column.expand(values, 0 * values, np))
    distribution = task.adapted.distribution(x)
    interval = [distribution.quantile(level) for level in (0.05, 0.95) if distribution.has_density]
    draw_predictions(axes, positions(x), *(array(values[0]) for values in (distribution.median, *interval)))
    axes.scatter(positions(task.query.x), array(task.query.y[0]), s=10, color=QUERY, label="query", zorder=3)
    draw_support(axes, positions(task.support.x), array(task.support.y[0]))
    scale_axis(axes, column)
    axes.set(xlabel=column.name, ylabel=task.target)
