import math
from pathlib import Path
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from fsreg.callbacks.base import LightCallback
from fsreg.errors import TrainingError
from fsreg.inference.checkpoint import read_checkpoint, write_checkpoint


class AtomicCheckpointIO(TorchCheckpointIO):
    """Never leaves half a file, and never unpickles code."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            write_checkpoint(checkpoint, path)
        except OSError as error:
            raise TrainingError(f"cannot write {path} ({error.strerror}); the one before it is intact") from error

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class Checkpoints(LightCallback, Checkpoint):
    """Writes `last.ckpt` at every validation, and `best.ckpt` when `val/loss` is the lowest so far.

    Lightning's `ModelCheckpoint` forgets its best score when the folder has moved, and then overwrites the best.

    Attributes:
        best_scores: The validation scores of `best.ckpt`.
        finished: Whether training has nothing left to do.
    """

    def __init__(self, folder: Path) -> None:
        self.best, self.last = folder / "best.ckpt", folder / "last.ckpt"
        self.best_scores, self.finished = {"val/loss": math.inf}, False

    def state_dict(self) -> dict[str, Any]:
        return {"best_scores": self.best_scores, "finished": self.finished}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        scores = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("val/")}
        improved = math.isfinite(scores["val/loss"]) and scores["val/loss"] <= self.best_scores["val/loss"]
        self.best_scores = scores if improved else self.best_scores
        self.finished = trainer.should_stop or trainer.global_step >= trainer.max_steps
        # The best goes first: a run killed between the two then resumes from before it, and writes it again.
        if improved:
            trainer.save_checkpoint(self.best, weights_only=False)
        self.save_last(trainer)

    def save_last(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.last, weights_only=False)
