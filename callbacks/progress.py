import sys
import time
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm.auto import tqdm


class Stopwatch(Callback):
    """Times the training loop without validation, across restarts of the job, and logs its throughput."""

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


class StepBar(ProgressBar):
    """One bar over the run's steps. Lightning's own takes half a millisecond a step, as long as a small step."""

    def __init__(self, description: str) -> None:
        super().__init__()
        self.description, self.enabled = description, True

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.bar = tqdm(
            desc=self.description,
            initial=trainer.global_step,
            total=trainer.max_steps,
            unit="step",
            mininterval=0.5 if sys.stderr.isatty() else 30,  # a job's log keeps every redraw
            maxinterval=30,
            disable=not self.enabled,
        )

    def on_train_batch_end(self, trainer: Any, *args: object) -> None:
        if trainer.global_step % trainer.log_every_n_steps == 1:
            self._show_losses(trainer)
        self.bar.update(trainer.global_step - self.bar.n)

    def _show_losses(self, trainer: Trainer) -> None:
        metrics = trainer.callback_metrics
        self.bar.set_postfix(
            {k: f"{metrics[k]:.3f}" for k in ("train/loss", "val/loss") if k in metrics}, refresh=False
        )

    def on_train_end(self, trainer: Trainer, *args: object) -> None:
        if hasattr(self, "bar"):
            self._show_losses(trainer)
            self.bar.close()

    on_exception = on_train_end  # type: ignore[assignment]
