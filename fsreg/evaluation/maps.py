"""Figures over the input space: fields, latent spaces and maps."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm, hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter
from torch import Tensor

from fsreg.episodes import Episodes, Points
from fsreg.evaluation.drawing import array, panels
from fsreg.inference.prediction import Adapted
from fsreg.inputs.schema import Schema
from fsreg.nn.tdgp.geometry import Geometry

_PANEL = (5.2, 3.8)

_STEPS = 64
_MOST_POINTS = 2000


@dataclass
class View:
    """Where a figure looks: a grid over one or two inputs, or with more, the episodes' own points."""

    x: Tensor
    names: list[str]
    query: Points

    @classmethod
    def of(cls, schema: Schema, episodes: Episodes) -> Self:
        points = episodes.support.join(episodes.query)
        x = points.x[points.present].double()
        if x.shape[1] <= 2:
            steps = _STEPS if x.shape[1] == 2 else 4 * _STEPS
            axes = [torch.linspace(c.min(), c.max(), steps, dtype=x.dtype, device=x.device) for c in x.T]
            x = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1).flatten(0, -2)
        else:
            x = x[:_MOST_POINTS]
        names = schema.encoder.names or [f"input {index + 1}" for index in range(x.shape[1])]
        return cls(x, names, episodes.query.columns(slice(_MOST_POINTS)))

    def field(self, axes: Axes, values: Any, title: str, **style: Any) -> None:
        """Draw a number, or an RGB colour, for each point against the first inputs."""
        x, values = array(self.x), array(values)
        if x.shape[1] == 1:
            axes.plot(x[:, 0], values)
            axes.set(title=title, xlabel=self.names[0])
            return
        drawn: Any
        if x.shape[1] == 2:
            grid = x.T.reshape(2, _STEPS, _STEPS)
            drawn = axes.pcolormesh(*grid, values.reshape(_STEPS, _STEPS, *values.shape[1:]), **style)
        else:
            drawn = axes.scatter(x[:, 0], x[:, 1], c=values, s=10, **style)
        if values.ndim == 1:
            bar = axes.figure.colorbar(drawn, ax=axes)
            if isinstance(bar.norm, LogNorm):  # its own labels are maths text, which figures do not parse
                bar.ax.yaxis.set(major_formatter="{x:g}", minor_formatter=LogFormatter(minor_thresholds=(2, 0.5)))
        axes.set(title=title, xlabel=self.names[0], ylabel=self.names[1])


def _domain_colours(x: np.ndarray) -> np.ndarray:
    """Hue gives a point's direction from the middle of the first two inputs, and saturation its distance."""
    unit = (x - x.min(0)) / np.maximum(np.ptp(x, axis=0), 1e-300)
    position = (2 * unit[:, 0] - 1) + 1j * (2 * unit[:, 1] - 1)
    hue, saturation = np.angle(position) / (2 * np.pi) % 1, np.minimum(0.15 + abs(position), 1)
    return hsv_to_rgb(np.stack([hue, saturation, np.full(len(x), 0.9)], -1))


def relevance(values: Tensor) -> Figure:
    figure, (axes,) = panels(1, size=_PANEL, fitted=True)
    bars = axes.bar([str(index + 1) for index in range(len(values))], array(values))
    axes.bar_label(bars, fmt="%.2g")
    axes.set(title="Relevance", xlabel="latent dimension", ylabel="prior variance / largest")
    return figure


def latent_space(view: View, geometry: Geometry) -> Figure:
    """The inputs, and where the same colours land in the two most relevant latent dimensions."""
    figure, (inputs, latent) = panels(2, size=_PANEL, fitted=True)
    x, h = array(view.x), array(geometry.latent_mean)
    if x.shape[1] == 1:
        colours = x[:, 0]
        inputs.plot(x[:, 0], h, label=[str(index + 1) for index in range(h.shape[1])])
        inputs.set(title="Latent coordinates", xlabel=view.names[0])
        inputs.legend()
    else:
        colours = _domain_colours(x)
        view.field(inputs, colours, "Input space")
    second = h[:, 1] if h.shape[1] > 1 else np.zeros(len(h))
    drawn = latent.scatter(h[:, 0], second, c=colours, s=8)
    if x.shape[1] == 1:
        figure.colorbar(drawn, ax=latent, label=view.names[0])
    latent.set(title="Latent space", xlabel="latent dimension 1", ylabel="latent dimension 2")
    latent.set_aspect("equal", adjustable="datalim")
    return figure


def lengthscales(view: View, geometry: Geometry) -> Figure:
    figure, (article, local) = panels(2, size=_PANEL, fitted=True)
    trace = geometry.weights.square().sum((1, 2))
    view.field(article, trace / trace.max(), "Inverse field: tr WᵀW / largest", cmap="magma")
    view.field(local, geometry.lengthscales[:, 0], "Shortest local lengthscale", cmap="magma_r", norm=LogNorm())
    return figure


def predictions(view: View, adapted: Adapted) -> Figure:
    figure, (means, spreads, errors) = panels(3, size=_PANEL, fitted=True)
    distribution, target = adapted.distribution(view.x[None]), adapted.schema.target
    view.field(means, distribution.mean[0], f"Mean of {target}", cmap="viridis")
    if distribution.has_density:
        view.field(spreads, distribution.std[0], "Standard deviation", cmap="magma", norm=LogNorm())
    else:
        spreads.set_axis_off()
    error = array((adapted.distribution(view.query.x).mean - view.query.y)[0])
    x = array(view.query.x[0])
    drawn = errors.scatter(x[:, 0], x[:, 1], c=error, s=22, cmap="RdBu_r", norm=CenteredNorm(), ec="0.6")
    figure.colorbar(drawn, ax=errors)
    errors.set(title="Mean − truth, on held-out points", xlabel=view.names[0], ylabel=view.names[1])
    return figure
