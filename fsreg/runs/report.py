"""One table from many run folders."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsreg.errors import InputError
from fsreg.evaluation.text import METRICS, as_csv, as_markdown, as_terminal, with_error
from fsreg.runs.comparison import differences, settings
from fsreg.runs.folder import RunFolder

_LABELS = ["data", "test set", "model", "config", "seeds"]


@dataclass
class Row:
    labels: list[Any]
    scores: dict[str, tuple[float, float | None]]


def find_runs(path: Path) -> Iterator[RunFolder]:
    """Finished runs at or under `path`. Folds and restarts have no config of their own, and count in their parent."""
    if not path.is_dir():
        raise InputError(f"{path} is not a folder")
    folders = (RunFolder(results.parent) for results in sorted(path.rglob("results.json")))
    return (folder for folder in folders if folder.config.exists())


def collect(folders: list[RunFolder]) -> list[Row]:
    """A row for each test set of each group of runs that differ in their seed alone."""
    groups: dict[tuple[str, ...], list[tuple[dict[str, Any], dict[int, Any]]]] = defaultdict(list)
    for folder in folders:
        if "test" in (results := folder.read_results()):
            own = settings(folder.read_config(), ignoring=("seed_everything",))
            own["fingerprint"] = results["source"]["fingerprint"]
            variants = groups[results["data"], results["model"], results["config"]]
            if (by_seed := next((runs for other, runs in variants if not differences([own, other])), None)) is None:
                variants.append((own, by_seed := {}))
            by_seed[results["seed"]] = results["test"]  # a seed that ran twice is one piece of evidence
    rows = []
    for (data, model, config), variants in groups.items():
        distinct = sorted(differences([own for own, _ in variants]))
        for own, by_seed in variants:
            label = " ".join([config, *(f"{name}={own.get(name)}" for name in distinct)])
            for name in next(iter(by_seed.values())):
                scores = _over_seeds([test[name] for test in by_seed.values()])
                rows.append(Row([data, name, model, label, len(by_seed)], scores))
    return sorted(rows, key=lambda row: row.labels)


def _over_seeds(runs: list[dict[str, Any]]) -> dict[str, tuple[float, float | None]]:
    means = {metric: [run[metric]["mean"] for run in runs] for metric in METRICS if all(metric in run for run in runs)}
    return {metric: (statistics.fmean(values), _standard_error(values)) for metric, values in means.items()}


def _standard_error(values: list[float]) -> float | None:
    if len(values) == 1 or not all(map(math.isfinite, values)):
        return None
    return statistics.stdev(values) / math.sqrt(len(values))


def render(rows: list[Row], style: str, metrics: list[str] | None = None) -> str:
    metrics = metrics or [metric for metric in METRICS if any(metric in row.scores for row in rows)]
    if style == "csv":
        header = _LABELS + [name for metric in metrics for name in (metric, f"{metric}_sem")]
        numbers = [[value for m in metrics for value in row.scores.get(m, (None, None))] for row in rows]
        return as_csv([header, *(row.labels + values for row, values in zip(rows, numbers, strict=True))]).rstrip()
    cells = [[*map(str, r.labels), *(with_error(*r.scores[m]) if m in r.scores else "" for m in metrics)] for r in rows]
    return (as_markdown if style == "markdown" else as_terminal)([_LABELS + metrics, *cells])


def report(folders: list[Path], style: str, metrics: list[str] | None = None) -> str:
    """The mean and standard error over seeds of the finished runs under `folders`."""
    if not (rows := collect([run for path in folders for run in find_runs(path)])):
        raise InputError(f"there is no finished run under {', '.join(map(str, folders))}")
    return render(rows, style, metrics)
