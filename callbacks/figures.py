import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning import Trainer
from lightning.pytorch.loggers import Logger

from fsreg.callbacks.base import LightCallback
from fsreg.errors import Interrupted
from fsreg.models.base import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)


class FigureCallback(LightCallback):
    """Draws on test tasks after testing, and on validation tasks now and then during a long run.

    Args:
        every_seconds: The least time between drawings in training.
    """

    def __init__(self, every_seconds: float = 120.0) -> None:
        self.every_seconds, self.drawn_at = every_seconds, time.monotonic()

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or time.monotonic() - self.drawn_at > self.every_seconds:
            self._publish(trainer, pl_module, "validation")

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._publish(trainer, pl_module, next(iter(pl_module.data.splits.test)))

    def _publish(self, trainer: Trainer, model: Model, split: str) -> None:
        def drawn() -> Iterator[tuple[str, "Figure"]]:
            from fsreg.evaluation.figures import figures

            episodes = next(model.data.evaluation_batches(split)).to(model.device)
            return figures(model, episodes, model.scores, model.data.splits.table)

        if trainer.is_global_zero:
            publish_figures(drawn, Path(trainer.default_root_dir), trainer.loggers, model.trained_steps)
            self.drawn_at = time.monotonic()


def publish_figures(
    draw: Callable[[], Iterator[tuple[str, "Figure"]]], folder: Path, loggers: list[Logger], step: int
) -> None:
    """Save each named figure as a PNG in the run's `figures/`, and send it to any logger that takes images."""
    import matplotlib

    from fsreg.evaluation.drawing import STYLE, save

    try:
        with torch.no_grad(), matplotlib.rc_context(STYLE):
            for name, figure in draw():
                save(figure, path := folder / "figures" / f"{name}.png")
                for logger in loggers:
                    if hasattr(logger, "log_image"):
                        logger.log_image(f"figures/{name}", [str(path)], step=step)
    except Interrupted:
        raise
    except Exception as error:  # the scores matter more
        log.warning("A figure failed, and the run goes on without it: %s", error)
