"""Scoring a trained model, and what `results.json` says of it."""

from typing import Any

import pandas as pd
import torch
from lightning.pytorch.loggers import Logger

from fsreg.callbacks.figures import publish_figures
from fsreg.callbacks.signals import AbandonOnSignal
from fsreg.datamodules.base import EpisodicData
from fsreg.evaluation.metrics import estimate
from fsreg.evaluation.table_rows import TableRows
from fsreg.evaluation.text import as_csv
from fsreg.files import replace_text
from fsreg.models.base import Model
from fsreg.runs.folder import RunFolder
from fsreg.runs.job import Job
from fsreg.runs.loggers import git_commit
from fsreg.runs.table_report import TableReport


def score(
    job: Job, folder: RunFolder, loggers: list[Logger], model: Model, data: EpisodicData, stage: str = "test"
) -> dict[str, Any]:
    """Run `stage`, which is `test` or `validate`, and return the contents of `results.json`."""
    trainer = job.trainer(folder, loggers, [AbandonOnSignal()])
    getattr(trainer, stage)(model, datamodule=data, verbose=False)
    sets = data.splits.test if stage == "test" else {"validation": data.splits.validation}
    meanings = {name: {"measures": scored.meaning} if scored.meaning else {} for name, scored in sets.items()}
    results = {
        "config": job.config["name"],
        "data": data.name,
        "source": {"description": data.splits.source, "fingerprint": data.splits.fingerprint},
        "model": type(model).__name__,
        "seed": job.config["seed_everything"],
        "commit": git_commit(),
        "steps": model.trained_steps,
        "test" if stage == "test" else "validation": {
            name: scores.sizes() | scores.summary() | meanings[name] for name, scores in model.scores.items()
        },
    }
    job.on_rank_zero(lambda: _publish_tasks(folder, loggers, model, data.splits.table))
    if stage == "test" and (table := data.splits.table) is not None:
        job.on_rank_zero(lambda: _publish_report(TableReport(model, data, table), results, folder, loggers))
    return job.ranks.broadcast(results)


def _publish_report(report: TableReport, results: dict[str, Any], folder: RunFolder, loggers: list[Logger]) -> None:
    report.add_to(results, folder)
    publish_figures(report.figures, folder.path, loggers, report.model.trained_steps)


def _publish_tasks(folder: RunFolder, loggers: list[Logger], model: Model, table: TableRows | None) -> None:
    """A row for each scored episode. A user's tasks go by their names."""
    frame = pd.concat({name: pd.DataFrame(scores.table) for name, scores in model.scores.items()}, names=["set"])
    frame = frame.astype(dict.fromkeys(["task", "group", "support"], int)).reset_index("set")
    if table is not None and len(table.task_names) > 1:
        frame = frame.assign(task=table.task_names[frame["group"]]).drop(columns="group")
    columns, rows = list(frame), frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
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
