"""The untuned table config against a GP for each task and pooled gradient boosting, and its cost at a million rows.

python -m benchmarks.tables quality --data FOLDER     # the folder holds uci/ and power/; without it, generated tables
python -m benchmarks.tables scale
"""

import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import fsreg
from benchmarks import table_tasks
from benchmarks.table_baselines import LEVELS, per_task_gp, pooled_boosting
from fsreg.cli import run

FOLDS = 3
QUIET = ["--trainer.logger=false", "--trainer.enable_progress_bar=false"]


def fit_arguments(folder: Path, config: str) -> list[str]:
    table = [f"--data.path={folder / 'train.csv'}", "--data.task_column=task"]
    return ["fit", f"--config={config}", *table, f"--run_dir={folder / 'run'}", *QUIET]


def few_shot(options: Namespace) -> Callable[..., np.ndarray]:
    def quantiles(train: pd.DataFrame, support: pd.DataFrame, query: pd.DataFrame) -> np.ndarray:
        with TemporaryDirectory() as name:
            train.to_csv(Path(name) / "train.csv", index=False)
            run([*fit_arguments(Path(name), options.config), *options.overrides])
            model = fsreg.load(Path(name) / "run/checkpoints/best.ckpt")
        result = np.empty((len(query), len(LEVELS)))
        for task, rows in query.groupby("task").indices.items():
            known = support[support["task"] == task]
            result[rows] = model.predict(known, known["y"], query.iloc[rows]).quantile(LEVELS.tolist()).T.numpy()
        return result

    return quantiles


def row_scores(quantiles: np.ndarray, query: pd.DataFrame) -> pd.DataFrame:
    """All methods are scored by the same quantiles, whose average stands for the mean."""
    y = query["y"].to_numpy()
    excess = quantiles - y[:, None]
    low, high = (quantiles[:, np.abs(LEVELS - level).argmin()] for level in (0.05, 0.95))
    crps = 2 * (excess * ((excess > 0) - LEVELS)).mean(1)
    return pd.DataFrame({"crps": crps, "mse": excess.mean(1) ** 2, "coverage": (low <= y) & (y <= high)}, query["task"])


def compare(name: str, frame: pd.DataFrame, shots: int, folds: int, options: Namespace) -> list[str]:
    """Each fold's tasks are unseen. `shots` random rows of each are its support, and the others are scored."""
    frame = frame.sample(frac=1, random_state=0)
    fold, position = frame["task"].factorize()[0] % FOLDS, frame.groupby("task").cumcount()
    scorable = frame.groupby("task")["y"].transform("size") > shots
    methods = {options.config: few_shot(options), "per-task GP": per_task_gp, "pooled boosting": pooled_boosting}
    lines = []
    for method, predict in methods.items():
        parts = []
        for held in range(folds):
            tested = (fold == held) & scorable
            support, query = frame[tested & (position < shots)], frame[tested & (position >= shots)]
            parts.append(row_scores(predict(frame[fold != held], support, query), query))
        scores = pd.concat(parts)
        mean, error = scores.mean(), scores.groupby("task").mean().sem()
        lines.append(
            f"| {name} | {shots} | {len(scores):,} | {method} | {mean['crps']:.3g} ± {error['crps']:.2g} "
            f"| {mean['mse'] ** 0.5:.3g} | {mean['coverage']:.1%} |"
        )
    return lines


def quality(options: Namespace) -> None:
    tables = {"cells": (table_tasks.cells(), 5, 1), "assays": (table_tasks.assays(), 5, 1)}
    if options.data:
        tables["concrete"] = (table_tasks.concrete(options.data), 2, FOLDS)
        tables["power"] = (table_tasks.power(options.data), 10, 1)
    lines = [line for name in options.tables or tables for line in compare(name, *tables[name], options)]
    print(
        "| Table | Support | Rows scored | Method | CRPS | RMSE | 90% coverage |", "| --- " * 7 + "|", *lines, sep="\n"
    )


def measure(label: str, arguments: list[str]) -> None:
    process = subprocess.Popen([sys.executable, "-c", "import fsreg.cli; fsreg.cli.main()", *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    print(f"| {label} | {usage.ru_utime + usage.ru_stime:.0f} s | {usage.ru_maxrss * 1024 / 1e9:.2f} GB |", flush=True)


def scale(options: Namespace) -> None:
    """CPU time and peak memory of whole commands, on Linux. The query's rows are shuffled, the costliest order."""
    with TemporaryDirectory() as name:
        folder, frame = Path(name), table_tasks.cells(10_000, rows=100).sample(frac=1, random_state=0)
        frame.to_csv(folder / "train.csv", index=False)
        frame.groupby("task").head(10).to_csv(folder / "support.csv", index=False)
        measure("fit, 1,000,000 rows in 10,000 tasks", [*fit_arguments(folder, options.config), *options.overrides])
        for rows in (250_000, 1_000_000):
            frame.head(rows).to_csv(folder / "query.csv", index=False)
            files = [f"--{role}={folder / role}.csv" for role in ("support", "query", "output")]
            measure(f"predict, {rows:,} rows", ["predict", f"--ckpt_path={folder}/run/checkpoints/best.ckpt", *files])


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, epilog="Other options go to `fsreg fit`.")
    parser.add_argument("what", choices=["quality", "scale"])
    parser.add_argument("--config", default="table_nggp")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=["cells", "assays", "concrete", "power"])
    options, options.overrides = parser.parse_known_args()
    {"quality": quality, "scale": scale}[options.what](options)
