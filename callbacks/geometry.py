"""Callbacks that draw a TDGP's deformation, and any model's maps of a single problem with two inputs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from fsreg.callbacks.figures import FigureCallback
from fsreg.episodes import Episodes
from fsreg.models.base import Model
from fsreg.models.tdgp import TDGP

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PlotGeometry(FigureCallback):
    """For a TDGP: each latent dimension's relevance, the latent space, and the lengthscale field."""

    def draw(self, model: Model, episodes: Episodes) -> Iterator[tuple[str, "Figure"]]:
        if not isinstance(model, TDGP):
            return
        from fsreg.callbacks import maps

        yield "relevance", maps.relevance(model.relevance())
        if len(model.schema.shape) == 1:
            view = maps.View.of(model.schema, episodes)
            geometry = model.measure(view.x)
            yield "latent_space", maps.latent_space(view, geometry)
            yield "lengthscales", maps.lengthscales(view, geometry)


class PlotMaps(FigureCallback):
    """For ordinary regression on two inputs: the predictive mean, its uncertainty, and the held-out errors."""

    def draw(self, model: Model, episodes: Episodes) -> Iterator[tuple[str, "Figure"]]:
        if model.schema.ordinary and model.schema.shape == (2,) and episodes.query.size:
            from fsreg.callbacks import maps

            yield "maps", maps.predictions(maps.View.of(model.schema, episodes), model.condition(episodes.support))
