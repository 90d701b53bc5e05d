"""`metrics.csv`, and the commit that a run records."""

import csv
import io
import shutil
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from fsreg.files import replace_text


class MetricsFile(Logger):
    """A CSV with one row a step. Lightning's own starts afresh when a run resumes."""

    name = version = ""  # so that profilers and users' checkpoints write into the run's folder itself

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[int, dict[str, Any]] = {}

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """A run's settings go to `config.yaml`."""

    def resume(self, step: int) -> None:
        """Keep what was logged up to `step`: a killed run may have gone on past its last checkpoint."""
        if self.path.exists():
            rows = csv.DictReader(self.path.read_text().splitlines())
            self.rows = {int(row["step"]): row for row in rows if int(row["step"]) <= step}

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.setdefault(step or 0, {"step": step or 0}).update(metrics)
        if any(not name.startswith("train/") for name in metrics):  # so the file is never behind a checkpoint
            self.save()

    @rank_zero_only
    def save(self) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list({name: None for row in self.rows.values() for name in row}))
        writer.writeheader()
        writer.writerows(self.rows.values())
        if self.rows:
            replace_text(self.path, text.getvalue())

    def finalize(self, status: str) -> None:
        self.save()


@cache
def git_commit() -> str | None:
    """The commit of the checkout that the job runs in, marked if it has changes."""
    if shutil.which("git") is None:
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
