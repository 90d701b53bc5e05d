import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from fsreg.models.base import Model


class FigureCallback(Callback):
    """Draws on test tasks after testing, and on validation tasks now and then during a long run.

    Each figure is a PNG in the run's `figures/`, and goes to any logger that takes images.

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
        if not trainer.is_global_zero:
            return
        import matplotlib

        from fsreg.evaluation.drawing import PLAIN_TEXT, save
        from fsreg.evaluation.figures import figures

        episodes = next(model.data.evaluation_batches(split)).to(model.device)
        with torch.no_grad(), matplotlib.rc_context(PLAIN_TEXT):
            for name, figure in figures(model, episodes, model.scores):
                path = Path(trainer.default_root_dir, "figures", f"{name}.png")
                save(figure, path)
                for logger in trainer.loggers:
                    if hasattr(logger, "log_image"):
                        logger.log_image(f"figures/{name}", [str(path)], step=model.trained_steps)
        self.drawn_at = time.monotonic()
