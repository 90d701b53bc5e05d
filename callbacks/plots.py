"""Figures of predictive distributions, in the data's own units."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from fsreg.episodes import Episodes, Points
from fsreg.metrics import LEVELS, TaskScores
from fsreg.models.base import Model
from fsreg.prediction import Adapted
from fsreg.predictive import Predictive, Stepped, Warped

_MAX_POINTS = 200
_SUPPORT, _QUERY, _MODEL = "#d95f02", "#333333", "#1f6fb2"


@dataclass
class Task:
    """One task, without padding, and the model's law at its query."""

    adapted: Adapted
    support: Points
    query: Points
    law: Predictive

    @classmethod
    def take(cls, model: Model, episodes: Episodes, index: int) -> Self:
        support, query = (
            Points(part.x[index][part.present[index]][None], part.y[index][part.present[index]][None])
            for part in (episodes.support, episodes.query)
        )
        adapted, query = model.condition(support), query.columns(slice(_MAX_POINTS))
        return cls(adapted, support, query, adapted.law(query.x))

    @property
    def target(self) -> str:
        return self.adapted.schema.target

    def target_grid(self, steps: int) -> Tensor:
        """Values that span the task's targets, with a margin."""
        y = torch.cat([self.support.y, self.query.y], 1).double()
        low, high = y.min().item(), y.max().item()
        schema = self.adapted.schema
        step = schema.grid[2] if schema.grid else 0.0  # a discrete target's neighbouring values must show
        margin = max(0.25 * ((high - low) or schema.y_std), 2 * step)
        return torch.linspace(low - margin, high + margin, steps, dtype=y.dtype, device=y.device)


def panels(columns: int, rows: int = 1, size: tuple[float, float] = (4.2, 3.4)) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def _array(values: Tensor) -> np.ndarray:
    return values.detach().cpu().numpy().reshape(-1)


def predictions(tasks: list[Task]) -> Figure:
    figure, all_axes = panels(len(tasks))
    for number, (task, axes) in enumerate(zip(tasks, all_axes, strict=True), 1):
        (curve if task.adapted.schema.shape == (1,) else _against_observed)(axes, task)
        axes.set_title(f"Task {number}: {task.support.size:,} support points")
    all_axes[0].legend(fontsize="small")
    return figure


def curve(axes: Axes, task: Task) -> None:
    """The predictive density along a single input."""
    inputs, y = torch.cat([task.support.x, task.query.x], 1), task.target_grid(120)
    x = torch.linspace(inputs.min(), inputs.max(), 120, dtype=torch.float64, device=y.device)
    law = task.adapted.law(x[None, :, None])
    if law.has_density:
        mass = law.cdf(y[:, None, None])[:, 0].diff(dim=0).clamp(min=0)  # unlike a density, it misses no narrow peak
        shade = (mass / mass.amax(0).clamp(min=1e-12)).sqrt().cpu().numpy()
        extent = (x[0].item(), x[-1].item(), y[0].item(), y[-1].item())
        axes.imshow(shade, origin="lower", extent=extent, aspect="auto", cmap="Blues", vmin=0, vmax=1.4)
    axes.plot(_array(x), _array(law.mean), color=_MODEL, linewidth=1.2, label="mean")
    axes.scatter(_array(task.query.x), _array(task.query.y), s=5, color=_QUERY, label="query", zorder=3)
    support = task.support.columns(slice(_MAX_POINTS))
    axes.scatter(_array(support.x), _array(support.y), s=30, color=_SUPPORT, label="support", zorder=4)
    axes.set(xlabel=(task.adapted.schema.encoder.names or ["x"])[0], ylabel=task.target, ylim=_array(y[[0, -1]]))


def _against_observed(axes: Axes, task: Task) -> None:
    observed = _array(task.query.y)
    if task.law.has_density:
        low, high = (_array(task.law.quantile(level)) for level in (0.05, 0.95))
        axes.vlines(observed, low, high, color=_MODEL, alpha=0.35, label="90% interval")
    axes.scatter(observed, _array(task.law.median), s=12, color=_MODEL, label="median")
    axes.axline((observed[0], observed[0]), slope=1, color=_QUERY, linewidth=0.8)
    axes.set(xlabel=f"observed {task.target}", ylabel="predicted")


def images(tasks: list[Task], columns: int = 6) -> Figure:
    figure, all_axes = panels(columns, len(tasks), size=(1.8, 2.1))
    for axes in all_axes:
        axes.set_axis_off()
    for row, task in enumerate(tasks):
        cells = all_axes[row * columns : (row + 1) * columns]
        for axes, image, y, median in zip(cells, task.query.x[0], task.query.y[0], task.law.median[0], strict=False):
            axes.imshow(image.movedim(0, -1).cpu().numpy(), cmap="gray", vmin=0, vmax=255)
            axes.set_title(f"observed {y:.3g}\npredicted {median:.3g}", fontsize="small")
    figure.suptitle(f"{tasks[0].target}, one task a row")
    return figure


def densities(task: Task) -> Figure:
    count, y = min(3, task.query.size), task.target_grid(600)
    figure, all_axes = panels(count)
    density = task.adapted.law(task.query.x[:, :count]).log_prob(y[:, None, None]).exp()
    for point, axes in enumerate(all_axes):
        axes.fill_between(_array(y), _array(density[..., point]), color=_MODEL, alpha=0.6, label="predicted")
        axes.axvline(task.query.y[0, point].item(), color=_QUERY, linestyle="--", label="observed")
        axes.set(xlabel=task.target, ylabel="density", title=f"Query point {point + 1}")
    all_axes[0].legend(fontsize="small")
    return figure


def calibration(sets: dict[str, TaskScores]) -> Figure:
    figure, (axes,) = panels(1, size=(4.2, 4.0))
    axes.plot([0, 1], [0, 1], color=_QUERY, linewidth=0.8, label="ideal")
    for name, scores in sets.items():
        if scores.calibration is not None:
            axes.plot(LEVELS, _array(scores.calibration.mean(0)), marker=".", label=name)
    axes.set(xlabel="predicted quantile level", ylabel="share of targets below it", title="Calibration")
    axes.legend(fontsize="small")
    return figure


def warp(task: Task) -> Figure | None:
    """The map from the target to the GP's latent value, at a few query points. None for a model without one."""
    affine, y = task.adapted.law(task.query.x[:, :5]).flattened(), task.target_grid(300)
    law, standardized = affine.base, (y[:, None, None] - affine.shift) / affine.scale
    law = law.base if isinstance(law, Stepped) else law
    if not isinstance(law, Warped):
        return None
    figure, (axes,) = panels(1, size=(4.6, 4.0))
    latent, _ = law.warp.to_latent(standardized, law.context)
    axes.plot(_array(y), latent[:, 0].cpu().numpy(), color=_MODEL, alpha=0.7)
    axes.set(xlabel=task.target, ylabel="latent value z", title="The warp, at a few query points")
    return figure
