"""What all the Trainers of one command share: their options, their processes and their loggers."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from filelock import FileLock, Timeout
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import SLURMEnvironment

from fsreg.callbacks.checkpoints import AtomicCheckpointIO
from fsreg.callbacks.figures import FigureCallback
from fsreg.errors import InputError
from fsreg.nn.precision import network_dtype
from fsreg.runs.folder import RunFolder
from fsreg.runs.loggers import MetricsFile, WandbOptions, WandbRun, dashboard_id, git_commit
from fsreg.runs.quiet import naming_trainer_errors

TRAINER_DEFAULTS: dict[str, Any] = {
    "max_steps": 1000,
    "devices": 1,
    "check_val_every_n_epoch": None,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 50,
    "enable_model_summary": False,
}
_VALIDATIONS = 10
_NOT_FOR_EPISODES = ("max_epochs", "min_epochs", "limit_train_batches", "overfit_batches", "fast_dev_run", "barebones")


@dataclass
class Job:
    """One command.

    Attributes:
        options: The arguments of each `Trainer`.
        config: The settings to record.
    """

    options: dict[str, Any]
    config: dict[str, Any]
    dashboard: WandbOptions

    def __post_init__(self) -> None:
        options = self.options = TRAINER_DEFAULTS | {k: v for k, v in self.options.items() if v is not None}
        if options["max_steps"] < 1 or any(options.get(name) for name in _NOT_FOR_EPISODES):
            raise InputError(
                f"set a run's length by a positive trainer.max_steps, not by {', '.join(_NOT_FOR_EPISODES)}"
            )
        if options.get("gradient_clip_algorithm", "norm") != "norm" or options.get("enable_checkpointing") is False:
            raise InputError("fsreg always writes checkpoints, and clips gradients by their norm only")
        if options["log_every_n_steps"] < 1:
            raise InputError("trainer.log_every_n_steps must be at least 1")
        if "limit_val_batches" in options or "limit_test_batches" in options:
            raise InputError("set the size of an evaluation by data.validation_tasks and data.test_tasks")
        if any(name in str(options.get("strategy")) for name in ("spawn", "fork", "notebook")):
            raise InputError("for several devices, use --trainer.strategy ddp in a script")
        if options.get("accelerator", "auto") == "auto":  # Apple's GPUs have no float64
            options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
        interval = -(-options["max_steps"] // _VALIDATIONS) * options.get("accumulate_grad_batches", 1)
        options.setdefault("val_check_interval", interval)

    def trainer(self, folder: RunFolder | None, loggers: list[Logger], callbacks: list[Callback]) -> Trainer:
        """A bar or a `FigureCallback` in the config takes the place of ours."""
        options = copy.deepcopy({name: value for name, value in self.options.items() if name != "logger"})
        configured = _listed(options.get("callbacks"))
        replaced = tuple(kind for kind in (ProgressBar, FigureCallback) if any(isinstance(c, kind) for c in configured))
        callbacks = [c for c in (*callbacks, FigureCallback()) if not isinstance(c, replaced)] + configured
        plugins = [*_listed(options.get("plugins")), AtomicCheckpointIO()]
        if SLURMEnvironment.detect():  # Lightning's requeue leaves a checkpoint that later jobs load by mistake
            plugins.append(SLURMEnvironment(auto_requeue=False))
        options |= {
            "logger": loggers,
            "callbacks": callbacks,
            "plugins": plugins,
            "inference_mode": False,  # MAML takes gradients when it is scored
            "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
            "default_root_dir": folder and folder.path,
        }
        with naming_trainer_errors():
            return Trainer(**options)

    @cached_property
    def ranks(self) -> Any:
        """The strategy through which ranks agree between runs."""
        self._coordinator = self.trainer(None, [], [])
        network_dtype(str(self._coordinator.precision))
        return self._coordinator.strategy

    def launch(self, folder: RunFolder, work: Callable[[RunFolder], dict[str, Any]]) -> dict[str, Any]:
        """Start the other ranks, and do `work` on all of them in rank zero's `folder`, which no other job may use."""

        def locked() -> dict[str, Any]:
            self.ranks.setup_environment()
            shared = self.ranks.broadcast(folder)
            with ExitStack() as stack:
                if self.ranks.broadcast(self.ranks.is_global_zero and not _lock(shared, stack)):
                    raise InputError(f"another job is running in {shared.path}")
                return work(shared)

        return locked() if self.ranks.launcher is None else self.ranks.launcher.launch(locked)

    def on_rank_zero(self, write: Callable[[], object]) -> None:
        """Every rank has read the folder before it changes, and sees the change afterwards."""
        self.ranks.barrier()
        if self.ranks.is_global_zero:
            write()
        self.ranks.barrier()

    @contextmanager
    def loggers(self, folder: RunFolder, **facts: Any) -> Iterator[list[Logger]]:
        """`metrics.csv` first, then W&B unless `trainer.logger` names another logger or is false."""
        metrics, chosen = MetricsFile(folder.path / "metrics.csv"), self.options.get("logger", True)
        if chosen is not True:
            yield [metrics, *copy.deepcopy(_listed(chosen))]
            return
        self.on_rank_zero(lambda: folder.path.mkdir(parents=True, exist_ok=True))
        title = f"{self.config['name']} ({folder.path.name})"
        config = self.config | facts | {"commit": git_commit()}
        dashboard = WandbRun(self.dashboard, folder.path, identifier=dashboard_id(folder), title=title, config=config)
        dashboard.start()
        failed = True
        try:
            yield [metrics, dashboard]
            failed = False
        finally:
            dashboard.close(failed=failed)


def _lock(folder: RunFolder, stack: ExitStack) -> bool:
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(folder.path / ".lock", timeout=0))
    except Timeout:
        return False
    except OSError as error:
        raise InputError(f"cannot use {folder.path} as the run's folder: {error.strerror}") from error
    return True


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
