"""Callbacks that draw. Each figure is a PNG in the run's `figures/`, and goes to any logger that takes images."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning import Callback, Trainer

from fsreg.episodes import Episodes
from fsreg.files import replacing
from fsreg.models.base import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class FigureCallback(Callback, ABC):
    """Draws on test tasks after testing, and on validation tasks now and then during a long run.

    Args:
        every_seconds: The least time between drawings in training.
    """

    def __init__(self, every_seconds: float = 120.0) -> None:
        self.every_seconds, self.drawn_at = every_seconds, time.monotonic()

    @abstractmethod
    def draw(self, model: Model, episodes: Episodes) -> Iterator[tuple[str, "Figure"]]:
        """Named figures. `episodes` is a batch in the data's own units, on the model's device."""

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or time.monotonic() - self.drawn_at > self.every_seconds:
            self._publish(trainer, pl_module, "validation")

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._publish(trainer, pl_module, next(iter(pl_module.data.splits.test)))

    def _publish(self, trainer: Trainer, model: Model, split: str) -> None:
        if not trainer.is_global_zero:
            return
        import matplotlib

        episodes = next(model.data.evaluation_batches(split)).to(model.device)
        with torch.no_grad(), matplotlib.rc_context({"text.parse_math": False}):  # a column name may hold "$"
            for name, figure in self.draw(model, episodes):
                path = Path(trainer.default_root_dir, "figures", f"{name}.png")
                with replacing(path) as file:
                    figure.savefig(file, format="png", dpi=110)
                for logger in trainer.loggers:
                    if hasattr(logger, "log_image"):
                        logger.log_image(f"figures/{name}", [str(path)], step=model.trained_steps)
        self.drawn_at = time.monotonic()


class PlotPredictions(FigureCallback):
    """Predictions for a few tasks, densities at single points, the calibration curve, and the learned warp."""

    def draw(self, model: Model, episodes: Episodes) -> Iterator[tuple[str, "Figure"]]:
        from fsreg.callbacks import plots

        if episodes.query.size == 0:
            return
        tasks = [plots.Task.take(model, episodes, index) for index in range(min(3, episodes.tasks))]
        yield "predictions", plots.predictions(tasks)
        if len(model.schema.shape) > 1:
            yield "images", plots.images(tasks)
        if tasks[0].law.has_density:
            yield "densities", plots.densities(tasks[0])
            yield "calibration", plots.calibration(model.scores)
        if (figure := plots.warp(tasks[0])) is not None:
            yield "warp", figure
