import sys
import time
from contextlib import suppress
from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm

from fsreg.callbacks.base import LightCallback


class Stopwatch(LightCallback):
    """Times the training loop without validation, across restarts of the job, and logs its throughput.

    Lightning's `Timer` counts validation as training.
    """

    def __init__(self) -> None:
        self.seconds = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seconds = state_dict["seconds"]

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.logged = (trainer.global_step, self.seconds)
        self.since = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, *args: object) -> None:
        self.since = self.since or time.perf_counter()

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.since = 0.0

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *args: object) -> None:
        now = time.perf_counter()
        self.seconds, self.since = self.seconds + now - self.since, now
        steps = trainer.global_step - self.logged[0]
        if steps and (trainer.global_step % trainer.log_every_n_steps == 0 or trainer.global_step == trainer.max_steps):
            tasks = steps * trainer.accumulate_grad_batches * pl_module.data.tasks_per_step
            rate = tasks / (self.seconds - self.logged[1])
            pl_module.report({"train/tasks_per_second": rate, "train/seconds": self.seconds})
            self.logged = (trainer.global_step, self.seconds)


class StepBar(LightCallback, TQDMProgressBar):
    """Lightning's bar, over the whole run in place of an epoch. A redraw takes as long as a small step."""

    def __init__(self, description: str, batches: int) -> None:
        super().__init__(refresh_rate=max(1, min(batches // 100, 50) if sys.stderr.isatty() else batches // 10))
        self.description, self.batches = description, batches

    @property
    def total_train_batches(self) -> int:
        return self.batches

    def init_train_tqdm(self) -> Tqdm:
        done = self.trainer.global_step * self.trainer.accumulate_grad_batches
        return Tqdm(desc=self.description, initial=done, total=self.batches, disable=self.is_disabled, smoothing=0)

    def init_validation_tqdm(self) -> Tqdm:
        return Tqdm(disable=True)

    def on_train_epoch_start(self, *args: Any) -> None:
        """The bar goes on from where a stopped run was."""

    def get_metrics(self, trainer: Trainer, pl_module: Any) -> dict[str, Any]:
        metrics = trainer.callback_metrics
        return {name: float(metrics[name]) for name in ("train/loss", "val/loss") if name in metrics}

    def on_exception(self, trainer: Trainer, *args: object) -> None:
        with suppress(TypeError):  # which says that there is no bar yet
            self.train_progress_bar.close()
