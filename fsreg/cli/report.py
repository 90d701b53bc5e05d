"""`fsreg report`: one table from many run folders."""

import argparse
import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fsreg.errors import InputError
from fsreg.runs.folder import RunFolder, differences, settings
from fsreg.runs.tables import METRICS, as_csv, as_markdown, as_terminal, with_error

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
    groups: dict[tuple[str, ...], dict[str, dict[int, Any]]] = defaultdict(lambda: defaultdict(dict))
    for folder in folders:
        results = folder.read_results()
        if "test" in results:
            shared = settings(folder.read_config(), ignoring=("seed_everything",))
            key = json.dumps(shared | {"fingerprint": results["source"]["fingerprint"]}, sort_keys=True)
            # A seed that ran twice is one piece of evidence.
            groups[results["data"], results["model"], results["config"]][key][results["seed"]] = results["test"]
    rows = []
    for (data, model, config), variants in groups.items():
        distinct = differences([json.loads(key) for key in variants])
        for key, by_seed in variants.items():
            label = " ".join([config, *(f"{name}={json.loads(key).get(name)}" for name in distinct)])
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


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("fsreg report", description="Mean ± standard error over seeds, from run folders.")
    parser.add_argument("folders", nargs="*", type=Path, default=[Path("runs")], help="searched for finished runs")
    parser.add_argument("--format", choices=["terminal", "markdown", "csv"], default="terminal")
    parser.add_argument("--metrics", nargs="+", choices=METRICS, help="by default, all that the runs have")
    arguments = parser.parse_args(argv)
    rows = collect([run for path in arguments.folders for run in find_runs(path)])
    if not rows:
        raise InputError(f"there is no finished run under {', '.join(map(str, arguments.folders))}")
    print(render(rows, arguments.format, arguments.metrics))
