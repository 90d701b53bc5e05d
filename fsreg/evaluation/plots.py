"""Figures of predictive distributions, in the data's own units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from fsreg.distributions import Predictive, Warped, unwrap
from fsreg.episodes import Episodes, Points
from fsreg.evaluation.drawing import MODEL, QUERY, array, draw_predictions, draw_support, panels
from fsreg.evaluation.metrics import LEVELS, TaskScores
from fsreg.inference.model import TrainedModel
from fsreg.inference.prediction import Adapted

_MAX_POINTS = 200


@dataclass
class Task:
    """One task, without padding, and the model's distribution at its query."""

    adapted: Adapted
    support: Points
    query: Points
    distribution: Predictive
    name: str

    @classmethod
    def take(cls, model: TrainedModel, episodes: Episodes, index: int, names: Sequence[str] = ()) -> Self:
        support, query = (
            part.map(lambda values: values[index]).take(part.present[index].nonzero().T)
            for part in (episodes.support, episodes.query)
        )
        fold = None if episodes.fold is None else episodes.fold[index, None]
        adapted, query = (
            model.condition_held_out(Episodes(support, query, fold=fold)),
            query.columns(slice(_MAX_POINTS)),
        )
        if (outcomes := model.schema.outcomes) is not None:
            alike = outcomes.of(support.x[0]) == outcomes.of(query.x[0, 0])
            support = support.map(lambda values: values[:, alike])
        name = names[int(episodes.group[index])][:40] if len(names) > 1 and episodes.group is not None else None
        return cls(adapted, support, query, adapted.distribution(query.x), name or f"Task {index + 1}")

    @property
    def target(self) -> str:
        schema = self.adapted.schema
        return schema.outcomes.names[int(schema.outcomes.of(self.query.x[0, 0]))] if schema.outcomes else schema.target

    def target_grid(self, steps: int) -> Tensor:
        """Values that span the task's targets, with a margin."""
        y = torch.cat([self.support.y, self.query.y], 1).double()
        low, high = y.min().item(), y.max().item()
        schema = self.adapted.schema
        step = schema.grid[2] if schema.grid else 0.0  # a discrete target's neighbouring values must show
        margin = max(0.25 * ((high - low) or schema.y_std), 2 * step)
        return torch.linspace(low - margin, high + margin, steps, dtype=y.dtype, device=y.device)


def predictions(tasks: list[Task]) -> Figure:
    figure, all_axes = panels(len(tasks))
    for task, axes in zip(tasks, all_axes, strict=True):
        (curve if task.adapted.schema.shape == (1,) else against_observed)(axes, task)
        axes.set_title(f"{task.name}: {task.support.size:,} support points")
    all_axes[0].legend(fontsize="small")
    return figure


def curve(axes: Axes, task: Task) -> None:
    """The predictive density along a single input."""
    inputs, y = torch.cat([task.support.x, task.query.x], 1), task.target_grid(120)
    x = torch.linspace(inputs.min(), inputs.max(), 120, dtype=torch.float64, device=y.device)
    distribution = task.adapted.distribution(x[None, :, None])
    if distribution.has_density:
        mass = (
            distribution.cdf(y[:, None, None])[:, 0].diff(dim=0).clamp(min=0)
        )  # unlike a density, it misses no narrow peak
        shade = (mass / mass.amax(0).clamp(min=1e-12)).sqrt().cpu().numpy()
        extent = (x[0].item(), x[-1].item(), y[0].item(), y[-1].item())
        axes.imshow(shade, origin="lower", extent=extent, aspect="auto", cmap="Blues", vmin=0, vmax=1.4)
    axes.plot(array(x), array(distribution.mean[0]), color=MODEL, linewidth=1.2, label="mean")
    axes.scatter(array(task.query.x), array(task.query.y), s=5, color=QUERY, label="query", zorder=3)
    support = task.support.columns(slice(_MAX_POINTS))
    draw_support(axes, array(support.x), array(support.y))
    axes.set(xlabel=(task.adapted.schema.encoder.names or ["x"])[0], ylabel=task.target, ylim=array(y[[0, -1]]))


def against_observed(axes: Axes, task: Task) -> None:
    observed, levels = array(task.query.y[0]), (0.05, 0.95) if task.distribution.has_density else ()
    quantiles = [task.distribution.median, *map(task.distribution.quantile, levels)]
    draw_predictions(axes, observed, *(array(values[0]) for values in quantiles))
    axes.axline((observed[0], observed[0]), slope=1, color=QUERY, linewidth=0.8)
    axes.set(xlabel=f"observed {task.target}", ylabel="predicted")


def images(tasks: list[Task], columns: int = 6) -> Figure:
    figure, all_axes = panels(columns, len(tasks), size=(1.8, 2.1), fitted=True)
    for axes in all_axes:
        axes.set_axis_off()
    for row, task in enumerate(tasks):
        cells = all_axes[row * columns : (row + 1) * columns]
        for axes, image, y, median in zip(
            cells, task.query.x[0], task.query.y[0], task.distribution.median[0], strict=False
        ):
            axes.imshow(image.movedim(0, -1).cpu().numpy(), cmap="gray", vmin=0, vmax=255)
            axes.set_title(f"observed {y:.3g}\npredicted {median:.3g}", fontsize="small")
    figure.suptitle(f"{tasks[0].target}, one task a row")
    return figure


def densities(task: Task) -> Figure:
    count, y = min(3, task.query.size), task.target_grid(600)
    figure, all_axes = panels(count)
    density = task.adapted.distribution(task.query.x[:, :count]).log_prob(y[:, None, None]).exp()
    for point, axes in enumerate(all_axes):
        axes.fill_between(array(y), array(density[:, 0, point]), color=MODEL, alpha=0.6, label="predicted")
        axes.axvline(task.query.y[0, point].item(), color=QUERY, linestyle="--", label="observed")
        axes.set(xlabel=task.target, ylabel="density", title=f"{task.name}, query point {point + 1}")
    all_axes[0].legend(fontsize="small")
    return figure


def calibration(sets: dict[str, TaskScores]) -> Figure:
    figure, (axes,) = panels(1, size=(4.2, 4.0))
    axes.plot([0, 1], [0, 1], color=QUERY, linewidth=0.8, label="ideal")
    for name, scores in sets.items():
        if scores.calibration is not None:
            axes.plot(LEVELS, array(scores.calibration.mean(0)), marker=".", label=name)
    axes.set(xlabel="predicted quantile level", ylabel="share of targets below it", title="Calibration")
    axes.legend(fontsize="small")
    return figure


def warp(task: Task) -> Figure | None:
    """The map from the target to the GP's latent value, at a few query points. None for a model without one."""
    (distribution, shift, scale), y = unwrap(task.adapted.distribution(task.query.x[:, :5])), task.target_grid(300)
    if not isinstance(distribution, Warped):
        return None
    figure, (axes,) = panels(1, size=(4.6, 4.0))
    latent, _ = distribution.warp.to_latent((y[:, None, None] - shift) / scale, distribution.context)
    axes.plot(array(y), array(latent[:, 0]), color=MODEL, alpha=0.7)
    axes.set(xlabel=task.target, ylabel="latent value z", title="The warp, at a few query points")
    return figure
