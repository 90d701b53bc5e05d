import math
import signal
import threading
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from fsreg.callbacks.base import LightCallback
from fsreg.callbacks.checkpoints import Checkpoints
from fsreg.errors import Interrupted

_STEPS_BETWEEN_POLLS = 10  # asking the other ranks waits for the device


class StopOnSignal(LightCallback):
    """On SIGTERM or Ctrl-C at any rank, all ranks finish the step, write `last.ckpt` and raise `Interrupted`.

    Lightning's own handling saves nothing, and lets a job on several devices exit as if it had succeeded.
    """

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.checkpoints, self.received, self.just_saved = checkpoints, 0, False
        self.previous: dict[int, Any] = {}

    def _note(self, number: int, frame: object) -> None:
        if number == self.received == signal.SIGINT:  # a second Ctrl-C does not wait
            raise Interrupted("stopped at once; the last checkpoint is intact", number)
        self.received = number

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            self.previous = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT)}

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_asked(trainer, save=False)
        self.on_exception()

    def on_exception(self, *args: object) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.just_saved = True

    def on_train_batch_start(self, trainer: Trainer, *args: object) -> None:
        if self.just_saved:
            self.just_saved = False
            self._stop_if_asked(trainer, save=False)

    def on_train_batch_end(self, trainer: Any, *args: object) -> None:
        batches, step = trainer.fit_loop.total_batch_idx + 1, trainer.global_step
        # A resumed run would skip a validation that is due, so the stop comes after it.
        validation_due = batches % (trainer.val_check_batch or math.inf) == 0 or step == trainer.max_steps
        whole_step = batches % trainer.accumulate_grad_batches == 0
        if whole_step and not validation_due and (trainer.world_size == 1 or step % _STEPS_BETWEEN_POLLS == 0):
            self._stop_if_asked(trainer, save=True)

    def _stop_if_asked(self, trainer: Trainer, *, save: bool) -> None:
        number = self.received
        if trainer.world_size > 1:
            number = int(trainer.strategy.all_gather(torch.tensor(number, device=trainer.strategy.root_device)).max())
        if number:
            if save:
                self.checkpoints.save_last(trainer)
            folder = self.checkpoints.last.parent.parent
            message = f"stopped and saved at step {trainer.global_step}: repeat the command with --run_dir {folder}"
            raise Interrupted(message, number)


class AbandonOnSignal(Callback):
    """Scoring has nothing to save, so SIGTERM ends it at once. Lightning would exit as if it had succeeded."""

    def _abandon(self, number: int, frame: object) -> None:
        raise Interrupted("stopped while scoring: repeat the command to finish", number)

    def on_test_start(self, *args: object) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._abandon)  # the Trainer puts the old handler back

    def on_validation_start(self, *args: object) -> None:
        self.on_test_start()
