"""Training from start to results, with folds and restarts as child runs."""

import copy
import logging
import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.loggers import Logger

from fsreg.callbacks.checkpoints import Checkpoints
from fsreg.callbacks.progress import StepBar, Stopwatch
from fsreg.callbacks.signals import StopOnSignal
from fsreg.datamodules.base import EpisodicData, seeded
from fsreg.errors import InputError, TrainingError
from fsreg.files import replacing
from fsreg.inference.checkpoint import read_checkpoint
from fsreg.inputs.base import restore
from fsreg.models.base import Model
from fsreg.runs.folder import RunFolder
from fsreg.runs.job import Job
from fsreg.runs.loggers import MetricsFile, WandbOptions, WandbRun
from fsreg.runs.quiet import quiet_lightning
from fsreg.runs.scoring import pool_folds, score

log = logging.getLogger(__name__)


def train_and_test(
    model: Model,
    data: EpisodicData,
    config: dict[str, Any],
    *,
    run_dir: str | PathLike[str] | None = None,
    seed: int = 0,
    restarts: int = 1,
    patience: int | None = None,
    wandb: WandbOptions | None = None,
    **trainer: Any,
) -> dict[str, Any]:
    """The work of `fsreg.fit`, which describes the arguments. `config` is the settings to record."""
    if restarts < 1 or (patience is not None and patience < 1):
        raise InputError("restarts and patience must be at least 1")
    job = Job(trainer, config, wandb or WandbOptions())
    folder = RunFolder(Path(run_dir).expanduser()) if run_dir else RunFolder.new(config["name"])
    if model.is_built and not folder.last.exists():
        raise InputError("this model is already trained, and would not start afresh: make a new one for each run")
    data.hold_out_for(model.regressor.members)
    if folder.last.exists():
        data.trained_encoder = restore(read_checkpoint(folder.last)["fsreg"]["schema"]["encoder"])
    folds = data.folds()
    folds[0].schema  # noqa: B018  (bad data is refused before a folder is made or a process started)
    with quiet_lightning():
        folds[0].check_ranks(job.ranks.world_size)
        return job.launch(folder, lambda shared: _Fit(job, seed, restarts, patience).run(model, folds, shared))


@dataclass
class _Training:
    """How one finished training went."""

    folder: RunFolder
    best_loss: float
    steps: int
    seconds: float


@dataclass
class _Fit:
    job: Job
    seed: int
    restarts: int
    patience: int | None

    def run(self, model: Model, folds: list[EpisodicData], folder: RunFolder) -> dict[str, Any]:
        job = self.job
        folder.check_reusable(job.config)
        if job.ranks.is_global_zero:
            log.info("Data: %s\nRun folder: %s", folds[0].splits.source, folder.path)
        if folder.results.exists():
            results = folder.read_results()
            _check_same_data(results["source"]["fingerprint"], folds[0], folder)
            log.info("This run has already finished, and is left as it is.")
        else:
            job.on_rank_zero(lambda: folder.write_config(job.config))
            results = self._fold(model, folds[0], folder) if len(folds) == 1 else self._folds(model, folds, folder)
        model.restore(read_checkpoint(folder.best))
        model.eval()
        return results | {"run_dir": str(folder.path), "checkpoint": str(folder.best)}

    def _folds(self, model: Model, folds: list[EpisodicData], folder: RunFolder) -> dict[str, Any]:
        results = []
        for number, data in enumerate(folds):
            child = folder.child(f"fold_{number}")
            finished = child.results.exists()
            results.append(child.read_results() if finished else self._fold(copy.deepcopy(model), data, child, number))
            _check_same_data(results[-1]["source"]["fingerprint"], data, child)
        pooled = pool_folds(results)
        self.job.on_rank_zero(lambda: _adopt_checkpoints(folder, folder.child("fold_0")))
        self.job.on_rank_zero(lambda: folder.write_results(pooled))
        return pooled

    def _fold(self, model: Model, data: EpisodicData, folder: RunFolder, number: int | None = None) -> dict[str, Any]:
        model.config = copy.deepcopy(self.job.config) | {"fingerprint": data.splits.fingerprint}
        if number is not None:  # so that `test` scores this checkpoint on its own fold
            model.config["data"].setdefault("init_args", {})["fold"] = number
        facts = {"source": data.splits.source, "fingerprint": data.splits.fingerprint}
        trainings = []
        for restart in range(self.restarts) if self.restarts > 1 else ():
            child, seed = folder.child(f"restart_{restart}"), seeded(self.seed, restart).initial_seed()
            with self.job.loggers(child, **facts) as loggers:
                trainings.append(self._train(copy.deepcopy(model), data, child, loggers, seed))
        with self.job.loggers(folder, **facts) as loggers:
            trainings = trainings or [self._train(model, data, folder, loggers, self.seed)]
            best = min(trainings, key=lambda training: training.best_loss)
            if not math.isfinite(best.best_loss):
                raise TrainingError("the validation loss was never finite: lower --model.lr and --model.gp_lr")
            if best.folder != folder:
                self.job.on_rank_zero(lambda: _adopt_checkpoints(folder, best.folder))
            model.restore(read_checkpoint(folder.best))
            best_step, model.trained_steps = model.trained_steps, best.steps
            results = score(self.job, folder, loggers, model, data)
            results |= {"best_step": best_step, "train_seconds": sum(training.seconds for training in trainings)}
            for logger in loggers:
                if isinstance(logger, WandbRun):
                    logger.log_checkpoint(folder.best)
        self.job.on_rank_zero(lambda: folder.write_results(results))
        return results

    def _train(
        self, model: Model, data: EpisodicData, folder: RunFolder, loggers: list[Logger], seed: int
    ) -> _Training:
        checkpoints, stopwatch, steps = Checkpoints(folder.checkpoints, self.patience), Stopwatch(), 0
        if resumes := folder.last.exists():
            checkpoint = read_checkpoint(folder.last)
            _check_same_data(checkpoint["fsreg"]["config"]["fingerprint"], data, folder)
            for callback in (checkpoints, stopwatch):
                callback.load_state_dict(checkpoint["callbacks"][callback.state_key])
            steps = checkpoint["global_step"]
            assert isinstance(loggers[0], MetricsFile)
            loggers[0].resume(steps)
        if not checkpoints.finished:
            callbacks: list[Callback] = [stopwatch, StopOnSignal(checkpoints), checkpoints]
            if self.job.options.get("enable_progress_bar", True):
                callbacks.append(StepBar("Training" if folder.config.exists() else folder.path.name))
            trainer = self.job.trainer(folder, loggers, callbacks)
            torch.manual_seed(seed)
            data.training_seed = seed
            trainer.fit(model, datamodule=data, ckpt_path=folder.last if resumes else None)
            steps = trainer.global_step
        return _Training(folder, checkpoints.best_loss, steps, stopwatch.seconds)


def _check_same_data(fingerprint: str, data: EpisodicData, folder: RunFolder) -> None:
    if fingerprint != data.splits.fingerprint:
        raise InputError(f"the data is not that of the run in {folder.path}: choose another --run_dir")


def _adopt_checkpoints(parent: RunFolder, child: RunFolder) -> None:
    for source, target in ((child.best, parent.best), (child.last, parent.last)):
        with replacing(target) as file:
            file.write(source.read_bytes())
