"""Scoring a trained model, and what `results.json` says of it."""

from typing import Any

import torch
from lightning.pytorch.loggers import Logger

from fsreg.callbacks.signals import AbandonOnSignal
from fsreg.datamodules.base import EpisodicData
from fsreg.evaluation.metrics import TaskScores, estimate
from fsreg.evaluation.text import as_csv
from fsreg.files import replace_text
from fsreg.models.base import Model
from fsreg.runs.folder import RunFolder
from fsreg.runs.job import Job
from fsreg.runs.loggers import git_commit


def score(
    job: Job, folder: RunFolder, loggers: list[Logger], model: Model, data: EpisodicData, stage: str = "test"
) -> dict[str, Any]:
    """Run `stage`, which is `test` or `validate`, and return the contents of `results.json`."""
    trainer = job.trainer(folder, loggers, [AbandonOnSignal()])
    getattr(trainer, stage)(model, datamodule=data, verbose=False)
    job.on_rank_zero(lambda: _publish_tasks(folder, loggers, model))
    return {
        "config": job.config["name"],
        "data": data.name,
        "source": {"description": data.splits.source, "fingerprint": data.splits.fingerprint},
        "model": type(model).__name__,
        "seed": job.config["seed_everything"],
        "commit": git_commit(),
        "steps": model.trained_steps,
        "test" if stage == "test" else "validation": {name: _summary(scores) for name, scores in model.scores.items()},
    }


def _summary(scores: TaskScores) -> dict[str, Any]:
    support = scores.columns["support"]
    return {"tasks": len(support), "support": int(support.max())} | scores.summary()


def _publish_tasks(folder: RunFolder, loggers: list[Logger], model: Model) -> None:
    tables = {name: scores.table for name, scores in model.scores.items()}
    columns = ["set", *dict.fromkeys(column for table in tables.values() for column in table)]
    rows = [
        [name, *(table[column][task].item() if column in table else None for column in columns[1:])]
        for name, table in tables.items()
        for task in range(len(table["task"]))
    ]
    replace_text(folder.path / "tasks.csv", as_csv([columns, *rows]))
    for logger in loggers:
        if hasattr(logger, "log_table"):
            logger.log_table("tasks", columns=columns, data=rows, step=model.trained_steps)


def pool_folds(folds: list[dict[str, Any]]) -> dict[str, Any]:
    """One result from those of the folds, which take the place of tasks."""
    test = {}
    for name, first in folds[0]["test"].items():
        metrics = [metric for metric in first if all(isinstance(f["test"][name].get(metric), dict) for f in folds)]
        means = {m: torch.tensor([f["test"][name][m]["mean"] for f in folds], dtype=torch.float64) for m in metrics}
        test[name] = {"tasks": len(folds), "support": first["support"]} | {m: estimate(v) for m, v in means.items()}
    return folds[0] | {"train_seconds": sum(fold["train_seconds"] for fold in folds), "test": test}
