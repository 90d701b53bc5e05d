"""`metrics.csv` and Weights & Biases."""

import csv
import io
import logging
import netrc
import os
import secrets
import shutil
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from fsreg.files import replace_text
from fsreg.runs.folder import RunFolder

log = logging.getLogger(__name__)


class _PlainLogger(Logger):
    name = version = None

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """A run's settings go to `config.yaml` and the dashboard when it starts."""


class MetricsFile(_PlainLogger):
    """A CSV with one row a step. Lightning's own starts afresh when a run resumes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: dict[int, dict[str, Any]] = {}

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


@dataclass
class WandbOptions:
    """Weights & Biases. A run is offline unless you are logged in.

    Attributes:
        project: By default `WANDB_PROJECT`, or else `fsreg`.
        entity: The team or user that owns the project.
        log_model: Also store the best checkpoint as an artifact.
    """

    project: str | None = None
    entity: str | None = None
    log_model: bool = False


class WandbRun(_PlainLogger):
    """Logs to W&B without ever prompting. Its first failure is reported, and training goes on without it."""

    def __init__(
        self, dashboard: WandbOptions, folder: Path, *, identifier: str, title: str, config: dict[str, Any]
    ) -> None:
        self.dashboard, self.run, self.broken = dashboard, None, False
        self.options = {"dir": folder, "id": identifier, "name": title, "group": config["name"], "config": config}

    @rank_zero_only
    def _attempt(self, action: Callable[[Any, Any], object]) -> None:
        if self.broken:
            return
        try:
            import wandb

            self.run = self.run or self._start(wandb)
            action(wandb, self.run)
        except Exception as error:
            self.broken = True
            log.warning("W&B failed, and the run goes on without it: %s", error)

    def _start(self, wandb: Any) -> Any:
        mode = os.environ.get("WANDB_MODE", "online")
        if mode == "online" and not _is_logged_in():
            mode = "offline"
        if mode != "online":
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        run = wandb.init(
            project=self.dashboard.project or os.environ.get("WANDB_PROJECT", "fsreg"),
            entity=self.dashboard.entity,
            mode=mode,
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True, silent=mode != "online"),
            **self.options,
        )
        run.define_metric("*", step_metric="step")
        return run

    def start(self) -> None:
        self._attempt(lambda wandb, run: None)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._attempt(lambda wandb, run: run.log({**metrics, "step": step}))

    def log_image(self, key: str, images: list[str], step: int | None = None) -> None:
        self._attempt(lambda wandb, run: run.log({key: [wandb.Image(image) for image in images], "step": step}))

    def log_table(self, key: str, columns: list[str], data: list[list[Any]], step: int | None = None) -> None:
        self._attempt(lambda wandb, run: run.log({key: wandb.Table(columns=columns, data=data), "step": step}))

    def log_checkpoint(self, path: Path) -> None:
        if self.dashboard.log_model:
            self._attempt(lambda wandb, run: run.log_artifact(path, name=f"model-{run.id}", type="model"))

    def close(self, *, failed: bool) -> None:
        if self.run is not None:
            self.broken = False
            self._attempt(lambda wandb, run: run.finish(exit_code=int(failed)))


def _is_logged_in() -> bool:
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    with suppress(OSError, netrc.NetrcParseError):
        if host in netrc.netrc(os.environ.get("NETRC")).hosts:
            return True
    return bool(os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"))


def dashboard_id(folder: RunFolder) -> str:
    """A resumed run's own, or the one that a sweep agent chose, or a new one."""
    for earlier in folder.path.glob("wandb/*run-*/run-*.wandb"):
        return earlier.stem.removeprefix("run-")
    if folder.config.exists() and "WANDB_RUN_ID" in os.environ:
        return os.environ["WANDB_RUN_ID"]
    return secrets.token_hex(6)


@cache
def git_commit() -> str | None:
    """The commit of the checkout that the job runs in, marked if it has changes."""
    if shutil.which("git") is None:
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
