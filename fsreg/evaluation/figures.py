"""Which figures a model gets."""

from collections.abc import Iterator

from matplotlib.figure import Figure

from fsreg.episodes import Episodes
from fsreg.evaluation import maps, plots
from fsreg.evaluation.metrics import TaskScores
from fsreg.evaluation.table_rows import TableRows
from fsreg.inference.methods import TDGP
from fsreg.inference.model import TrainedModel


def figures(
    model: TrainedModel, episodes: Episodes, scores: dict[str, TaskScores], table: TableRows | None
) -> Iterator[tuple[str, Figure]]:
    """Each figure with its name. `episodes` is a batch in the data's own units, on the model's device."""
    shape, names = model.schema.shape, () if table is None else table.task_names
    if episodes.query.size:
        tasks = [
            plots.Task.take(model, episodes, index, names)
            for index in episodes.query.present.any(1).nonzero()[:3, 0].tolist()
        ]
        yield "predictions", plots.predictions(tasks)
        if len(shape) > 1:
            yield "images", plots.images(tasks)
        if tasks[0].distribution.has_density:
            yield "densities", plots.densities(tasks[0])
            yield "calibration", plots.calibration(scores)
        if (figure := plots.warp(tasks[0])) is not None:
            yield "warp", figure
        if model.posterior is not None and shape == (2,):
            yield "maps", maps.predictions(maps.View.of(model.schema, episodes), tasks[0].adapted)
    if isinstance(model, TDGP):
        yield "relevance", maps.relevance(model.relevance())
        if len(shape) == 1:
            view = maps.View.of(model.schema, episodes)
            geometry = model.measure(view.x)
            yield "latent_space", maps.latent_space(view, geometry)
            yield "lengthscales", maps.lengthscales(view, geometry)
