"""Weights & Biases, which decides its own mode, host and credentials. It never prompts, and never ends a run."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from fsreg.errors import Interrupted

log = logging.getLogger(__name__)

_STEP = "trainer/global_step"  # under which WandbLogger logs the step
_CONNECTED = ("online", "shared")
_SECONDS_TO_START, _SECONDS_TO_FINISH = 30, 60


@dataclass
class WandbOptions:
    """Weights & Biases. A run is offline unless you are logged in.

    Attributes:
        project: By default that of your W&B settings, or else `fsreg`.
        entity: The team or user that owns the project.
        log_model: Also store the best checkpoint as an artifact.
    """

    project: str | None = None
    entity: str | None = None
    log_model: bool = False


class DashboardLogger(WandbLogger):
    """Lightning's logger, for a run that has started. Its first failure is reported, and training goes on."""

    failed = False

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        try:
            yield
        except Interrupted:
            raise
        except Exception as error:
            if not self.failed:
                _report(error)
            self.failed = True

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if not self.failed:
            with self._attempt():
                super().log_metrics(metrics, step)

    def conclude(self, scores: dict[str, float], checkpoint: Path | None) -> None:
        """Put `scores` in the summary, which a sweep reads and which would otherwise hold the last ones logged."""
        with self._attempt():
            self.experiment.summary.update(scores)
            if checkpoint is not None:
                self.experiment.log_artifact(checkpoint, name=f"model-{self.experiment.id}", type="model")

    def close(self, error: BaseException | None) -> None:
        """Finish the run, as failed if `error` has ended it."""
        import wandb

        with self._attempt():
            self.experiment.finish(exit_code=int(error is not None))
        if isinstance(error, Interrupted) and wandb.run is None:
            # The signal may have ended W&B's own process too, which its exit handler would meet with a traceback.
            with suppress(Exception, SystemExit):
                wandb.teardown()


class Dashboard:
    """Starts the W&B runs of one job, in a mode that is settled once."""

    def __init__(self, options: WandbOptions) -> None:
        self.options, self.mode, self.announced = options, "", False

    def start(self, folder: Path, config: dict[str, Any], *, is_child: bool) -> DashboardLogger | None:
        """A logger for the run in `folder`. A sweep's trial is one W&B run, so its restarts and folds get none."""
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # an offline run must reach no host
        try:
            import wandb

            settings = wandb.setup().settings
            if is_child and settings.sweep_id:
                return None
            if not self.mode:
                self.mode, self.reason = _choose_mode(wandb, settings)
            try:
                run = self._init(wandb, settings, folder, config, is_child)
            except wandb.Error as error:
                if self.mode not in _CONNECTED:
                    raise
                self.mode, self.reason = "offline", f"it could not start online ({_brief(error)})"
                run = self._init(wandb, settings, folder, config, is_child)
            run.define_metric("*", step_metric=_STEP)
            if not self.announced:
                log.info("W&B: %s, since %s.", self.mode, self.reason)
            self.announced = True
            return DashboardLogger(experiment=run, save_dir=folder)
        except Exception as error:
            _report(error)
            return None

    def _init(self, wandb: Any, settings: Any, folder: Path, config: dict[str, Any], is_child: bool) -> Any:
        earlier = [path.stem.removeprefix("run-") for path in folder.glob("wandb/*run-*/run-*.wandb")]
        place = {
            "id": earlier[0] if earlier else (not is_child and settings.run_id) or os.urandom(6).hex(),
            "project": self.options.project or settings.project or "fsreg",
            "entity": self.options.entity,
        }
        timeouts = {"init_timeout": _SECONDS_TO_START, "finish_timeout": _SECONDS_TO_FINISH}
        return wandb.init(
            **({} if settings.sweep_id else place),
            dir=folder,
            name=f"{config['name']} ({folder.name})",
            group=config["name"],
            config=config,
            mode=self.mode,
            resume="allow",  # offline too, or a later part of the run would replace the earlier when it is synced
            reinit="create_new",
            settings=wandb.Settings(console="off", quiet=True, silent=self.mode not in _CONNECTED, **timeouts),
        )


def _choose_mode(wandb: Any, settings: Any) -> tuple[str, str]:
    """The mode, and the reason for it."""
    if settings.mode not in _CONNECTED:
        return settings.mode, "WANDB_MODE says so" if "WANDB_MODE" in os.environ else "your W&B settings say so"
    if wandb.run is not None:  # beside which `login` does nothing
        return wandb.run.settings.mode, "this program's own W&B run is"
    try:
        if wandb.login(prompt=False, verify=True):
            return settings.mode, f"you are logged in to {settings.base_url}"
    except wandb.Error as error:
        return "offline", f"{settings.base_url} cannot be reached, or refuses your login ({_brief(error)})"
    return "offline", f"you are not logged in to {settings.base_url}"


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200]


def _report(error: Exception) -> None:
    log.warning("W&B failed, and the run goes on without it: %s", _brief(error))
