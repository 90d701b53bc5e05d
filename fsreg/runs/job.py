"""What all the Trainers of one command share: their options, their processes and their loggers."""

import copy
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import ClusterEnvironment

from fsreg.callbacks.checkpoints import AtomicCheckpointIO
from fsreg.callbacks.figures import FigureCallback
from fsreg.errors import InputError
from fsreg.models.base import check_hardware
from fsreg.runs.dashboard import Dashboard, WandbOptions
from fsreg.runs.devices import check_processes, cluster_plugins, describe_devices, naming_lost_ranks
from fsreg.runs.folder import RunFolder
from fsreg.runs.lock import owning
from fsreg.runs.loggers import MetricsFile, git_commit
from fsreg.runs.quiet import naming_trainer_errors

log = logging.getLogger(__name__)

TRAINER_DEFAULTS: dict[str, Any] = {
    "max_steps": 1000,
    "devices": 1,
    "check_val_every_n_epoch": None,
    "num_sanity_val_steps": 0,
    "log_every_n_steps": 50,
    "enable_model_summary": False,
}
_NOT_FOR_EPISODES = ("max_epochs", "min_epochs", "limit_train_batches", "overfit_batches", "barebones")
_COUNTS = {"log_every_n_steps": math.inf, "accumulate_grad_batches": 1024, "num_nodes": 4096}
_MOST_DEVICES = 128


@dataclass
class Job:
    """One command.

    Attributes:
        options: The arguments of each `Trainer`.
        config: The settings to record.
    """

    options: dict[str, Any]
    config: dict[str, Any]
    wandb: WandbOptions

    def __post_init__(self) -> None:
        options = self.options = TRAINER_DEFAULTS | {k: v for k, v in self.options.items() if v is not None}
        _check_options(options)
        if options.get("accelerator", "auto") == "auto":  # and never Apple's GPUs, which have no float64
            options["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
        self.dashboard = Dashboard(self.wandb)

    def trainer(self, folder: RunFolder | None, loggers: list[Logger], callbacks: list[Callback]) -> Trainer:
        """A bar, a `FigureCallback` or an `EarlyStopping` on `val/loss` in the config takes the place of ours."""
        options = copy.deepcopy({name: value for name, value in self.options.items() if name != "logger"})
        configured, plugins = _listed(options.get("callbacks")), _listed(options.get("plugins"))
        replaced = tuple(kind for kind in (ProgressBar, FigureCallback) if any(isinstance(c, kind) for c in configured))
        keys = {callback.state_key for callback in configured}
        ours = [c for c in (*callbacks, FigureCallback()) if not isinstance(c, replaced) and c.state_key not in keys]
        with naming_trainer_errors():
            if not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
                plugins += cluster_plugins(options["devices"], options.get("num_nodes", 1))
            options |= {
                "logger": loggers,
                "callbacks": ours + configured,
                "plugins": [*plugins, AtomicCheckpointIO()],
                "inference_mode": False,  # MAML takes gradients when it is scored
                "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in ours + configured),
                "default_root_dir": folder and folder.path,
            }
            return Trainer(**options)

    @cached_property
    def ranks(self) -> Any:
        """The strategy through which ranks agree between runs."""
        trainer = self._coordinator = self.trainer(None, [], [])
        check_hardware(trainer)
        check_processes(trainer.num_devices, trainer.num_nodes)
        if trainer.is_global_zero:
            log.info("Devices: %s", describe_devices(trainer))
        return trainer.strategy

    def launch(self, folder: RunFolder, work: Callable[[RunFolder], dict[str, Any]]) -> dict[str, Any]:
        """Start the other ranks, and do `work` on all of them in rank zero's `folder`, which no other job may use."""

        def locked() -> dict[str, Any]:
            self.ranks.setup_environment()
            shared, refusal = self.ranks.broadcast(folder), None
            with ExitStack() as stack:
                try:
                    if self.ranks.is_global_zero:
                        stack.enter_context(owning(shared.path))
                except InputError as error:
                    refusal = error
                if refusal := self.ranks.broadcast(refusal):
                    raise refusal
                return work(shared)

        if self.ranks.launcher is None:
            return locked()
        with naming_trainer_errors():  # which the launcher would raise with a traceback
            self.ranks.cluster_environment.validate_settings(self._coordinator.num_devices, self._coordinator.num_nodes)
        with naming_lost_ranks():
            return self.ranks.launcher.launch(locked)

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
        dashboard = None
        if chosen is True and self.ranks.is_global_zero:
            folder.path.mkdir(parents=True, exist_ok=True)
            config = self.config | facts | {"commit": git_commit()}
            dashboard = self.dashboard.start(folder.path, config, is_child=not folder.config.exists())
        with ExitStack() as stack:
            if dashboard is not None:
                stack.push(lambda kind, error, traceback: dashboard.close(error))
            yield [metrics, *_listed(dashboard if chosen is True else copy.deepcopy(chosen))]


def _check_options(options: dict[str, Any]) -> None:
    if options["max_steps"] < 1 or any(options.get(name) for name in _NOT_FOR_EPISODES):
        raise InputError(f"set a run's length by a positive trainer.max_steps, not by {', '.join(_NOT_FOR_EPISODES)}")
    if options.get("gradient_clip_algorithm", "norm") != "norm" or options.get("enable_checkpointing") is False:
        raise InputError("fsreg always writes checkpoints, and clips gradients by their norm only")
    if not options.get("gradient_clip_val", 0) >= 0:
        raise InputError("trainer.gradient_clip_val must be a number that is not negative")
    for name, most in _COUNTS.items():
        if not 1 <= options.get(name, 1) <= most:
            raise InputError(f"trainer.{name} must be from 1 to {most}")
    if str(options["devices"]).isdecimal() and int(options["devices"]) > _MOST_DEVICES:
        raise InputError(f"trainer.devices counts those of one node, and must be at most {_MOST_DEVICES}")
    interval = options.get("val_check_interval")
    if isinstance(interval, int) and (interval < 1 or interval % options.get("accumulate_grad_batches", 1)):
        raise InputError("trainer.val_check_interval counts batches: make it a multiple of accumulate_grad_batches")
    if "limit_val_batches" in options or "limit_test_batches" in options:
        raise InputError("set the size of an evaluation by data.validation_tasks and data.test_tasks")
    if any(name in str(options.get("strategy")) for name in ("spawn", "fork", "notebook")):
        raise InputError("for several devices, use --trainer.strategy ddp in a script")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []
