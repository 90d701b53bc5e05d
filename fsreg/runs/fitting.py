"""Training from start to results, with folds and restarts as child runs."""

import copy
import logging
import math
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import Logger

from fsreg.callbacks.checkpoints import Checkpoints
from fsreg.callbacks.progress import StepBar, Stopwatch
from fsreg.callbacks.signals import StopOnSignal
from fsreg.datamodules.base import EpisodicData, seeded
from fsreg.errors import InputError, TrainingError
from fsreg.files import replacing
from fsreg.inference.checkpoint import DamagedCheckpoint, read_checkpoint
from fsreg.inputs.base import restore
from fsreg.models.base import Model
from fsreg.models.starts import start_afresh
from fsreg.models.transfer import StartingModel
from fsreg.runs.dashboard import DashboardLogger, WandbOptions
from fsreg.runs.folder import RunFolder
from fsreg.runs.held_out import training_statistics
from fsreg.runs.job import Job
from fsreg.runs.loggers import MetricsFile
from fsreg.runs.quiet import quiet_lightning
from fsreg.runs.scoring import pool_folds, score
from fsreg.runs.starting import caution, prepare

log = logging.getLogger(__name__)

_MOST_RESTARTS = 1000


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
    init_from: str | PathLike[str] | None = None,
    **trainer: Any,
) -> dict[str, Any]:
    """The work of `fsreg.fit`, which describes the arguments. `config` is the settings to record."""
    if not 1 <= restarts <= _MOST_RESTARTS or (patience is not None and patience < 1):
        raise InputError(f"restarts must be from 1 to {_MOST_RESTARTS}, and patience at least 1")
    if steps := int(trainer.pop("fast_dev_run", None) or 0):
        return _try_out(
            model, data, config, seed, trainer | {"max_steps": steps, "logger": False, "init_from": init_from}
        )
    job = Job(trainer, config, wandb or WandbOptions())
    folder = RunFolder(Path(run_dir).expanduser()) if run_dir else RunFolder.new(config["name"])
    if not (stopped := _stopped_at(folder)) and model.is_built:
        raise InputError(
            "this model is already trained, and would not start afresh: make a new one for each run, and name a "
            "checkpoint as init_from to go on from it"
        )
    data.hold_out_for(model.regressor.members)
    started_from = {}
    if init_from is not None:
        data = copy.copy(data)  # the caller may use its own for a run from scratch
        model.start = StartingModel.read(Path(init_from).expanduser())
        started_from = prepare(model.start, data)
    if stopped:
        data.trained_encoder = restore(stopped[1]["fsreg"]["schema"]["encoder"])
    folds = data.folds()
    folds[0].schema  # noqa: B018  (bad data is refused before a folder is made or a process started)
    with quiet_lightning():
        folds[0].check_ranks(job.ranks.world_size)
        fit = _Fit(job, seed, restarts, patience, started_from)
        return job.launch(folder, lambda shared: fit.run(model, folds, shared))


def _try_out(
    model: Model, data: EpisodicData, config: dict[str, Any], seed: int, trainer: dict[str, Any]
) -> dict[str, Any]:
    """`fast_dev_run`: a few steps of one fold, then its scores, in a folder that is thrown away."""
    data.hold_out_for(model.regressor.members)
    with TemporaryDirectory(dir="." if trainer.get("num_nodes", 1) > 1 else None) as folder:  # all nodes must see it
        results = train_and_test(model, data.folds()[0], config, run_dir=folder, seed=seed, **trainer)
    return results | {"run_dir": None, "checkpoint": None}


@dataclass
class _Training:
    """How one finished training went."""

    folder: RunFolder
    best_scores: dict[str, float]
    steps: int
    seconds: float


@dataclass
class _Fit:
    job: Job
    seed: int
    restarts: int
    patience: int | None
    started_from: dict[str, Any]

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
        results, validations = [], []
        for number, data in enumerate(folds):
            child = folder.child(f"fold_{number}")
            finished = child.results.exists()
            results.append(child.read_results() if finished else self._fold(copy.deepcopy(model), data, child, number))
            _check_same_data(results[-1]["source"]["fingerprint"], data, child)
            validations.append(read_checkpoint(child.best)["callbacks"][Checkpoints.__name__]["best_scores"])
        pooled = pool_folds(results)
        self.job.on_rank_zero(lambda: _adopt_checkpoints(folder, folder.child("fold_0")))
        scores = {k: fmean(one[k] for one in validations) for k in set.intersection(*map(set, validations))}
        for name, test in pooled["test"].items():
            scores |= {f"test/{name}/{key}": value["mean"] for key, value in test.items() if isinstance(value, dict)}
        with self.job.loggers(folder, **_facts(folds[0])) as loggers:
            self._conclude(loggers, scores, folder)
        self.job.on_rank_zero(lambda: folder.write_results(pooled))
        return pooled

    def _fold(self, model: Model, data: EpisodicData, folder: RunFolder, number: int | None = None) -> dict[str, Any]:
        split = {"fingerprint": data.splits.fingerprint, "training_statistics": training_statistics(data)}
        model.config = copy.deepcopy(self.job.config) | split | {"started_from": self.started_from}
        if number is not None:  # so that `test` scores this checkpoint on its own fold
            model.config["data"].setdefault("init_args", {})["fold"] = number
        trainings = []
        for restart in range(self.restarts) if self.restarts > 1 else ():
            child, seed = folder.child(f"restart_{restart}"), seeded(self.seed, restart).initial_seed()
            with self.job.loggers(child, **_facts(data)) as loggers:
                trainings.append(self._train(copy.deepcopy(model), data, child, loggers, seed))
        with self.job.loggers(folder, **_facts(data)) as loggers:
            trainings = trainings or [self._train(model, data, folder, loggers, self.seed)]
            best = min(trainings, key=lambda training: training.best_scores["val/loss"])
            if not math.isfinite(best.best_scores["val/loss"]):
                raise TrainingError("the validation loss was never finite: lower --model.lr and --model.gp_lr")
            if best.folder != folder:
                self.job.on_rank_zero(lambda: _adopt_checkpoints(folder, best.folder))
            model.restore(_read_best(best.folder))
            best_step, model.trained_steps = model.trained_steps, best.steps
            results = score(self.job, folder, loggers, model, data) | caution(self.started_from)
            results |= {"best_step": best_step, "train_seconds": sum(training.seconds for training in trainings)}
            self._conclude(loggers, best.best_scores, folder)
        self.job.on_rank_zero(lambda: folder.write_results(results))
        return results

    def _conclude(self, loggers: list[Logger], scores: dict[str, float], folder: RunFolder) -> None:
        for logger in loggers:
            if isinstance(logger, DashboardLogger):
                logger.conclude(scores, folder.best if self.job.wandb.log_model else None)

    def _train(
        self, model: Model, data: EpisodicData, folder: RunFolder, loggers: list[Logger], seed: int
    ) -> _Training:
        checkpoints, stopwatch, steps, path = Checkpoints(folder.checkpoints), Stopwatch(), 0, None
        if stopped := _stopped_at(folder):
            path, checkpoint = stopped
            _check_same_data(checkpoint["fsreg"]["config"]["fingerprint"], data, folder)
            for callback in (checkpoints, stopwatch):
                callback.load_state_dict(checkpoint["callbacks"][callback.state_key])
            steps = checkpoint["global_step"]
            model.take_record(checkpoint["fsreg"])  # its own schema, and not today's, decides which parts it has
            if path != folder.last:
                log.warning("%s is damaged, so the run resumes from its best checkpoint, step %d.", folder.last, steps)
            elif self.job.ranks.is_global_zero:
                log.info("Resuming from step %d.", steps)
            assert isinstance(loggers[0], MetricsFile)
            loggers[0].resume(steps)
        if not checkpoints.finished:
            callbacks: list[Callback] = [stopwatch, StopOnSignal(checkpoints), checkpoints]
            if self.patience is not None:
                callbacks.append(EarlyStopping("val/loss", patience=self.patience, check_finite=False))
            if (options := self.job.options).get("enable_progress_bar", True):
                batches = options["max_steps"] * options.get("accumulate_grad_batches", 1)
                callbacks.append(StepBar("Training" if folder.config.exists() else folder.path.name, batches))
            trainer = self.job.trainer(folder, loggers, callbacks)
            if not model.is_built:
                start_afresh(model, seed)
            data.training_seed = seed
            trainer.fit(model, datamodule=data, ckpt_path=path)
            steps = trainer.global_step
        return _Training(folder, checkpoints.best_scores, steps, stopwatch.seconds)


def _stopped_at(folder: RunFolder) -> tuple[Path, dict[str, Any]] | None:
    """The latest checkpoint that is whole, with its content, if the run has begun."""
    if not folder.last.exists():
        return None
    for path in filter(Path.exists, (folder.last, folder.best)):
        with suppress(DamagedCheckpoint):
            return path, read_checkpoint(path)
    raise InputError(f"the checkpoints in {folder.checkpoints} are damaged: delete that folder to train again")


def _read_best(folder: RunFolder) -> dict[str, Any]:
    try:
        return read_checkpoint(folder.best)
    except DamagedCheckpoint as error:
        raise InputError(f"{error}: copy last.ckpt over it, or delete {folder.checkpoints} to train again") from error


def _facts(data: EpisodicData) -> dict[str, str]:
    return {"source": data.splits.source, "fingerprint": data.splits.fingerprint}


def _check_same_data(fingerprint: str, data: EpisodicData, folder: RunFolder) -> None:
    if fingerprint != data.splits.fingerprint:
        raise InputError(f"the data is not that of the run in {folder.path}: choose another --run_dir")


def _adopt_checkpoints(parent: RunFolder, child: RunFolder) -> None:
    for source, target in ((child.best, parent.best), (child.last, parent.last)):
        with replacing(target) as file:
            file.write(source.read_bytes())
