"""Runs that are described by configs and flags."""

import logging
from contextlib import suppress
from typing import Any

from fsreg.datamodules.base import EpisodicData
from fsreg.errors import InputError, TooFewToSplit
from fsreg.inference.checkpoint import read_checkpoint
from fsreg.runs.fitting import train_and_test
from fsreg.runs.folder import RunFolder
from fsreg.runs.held_out import may_have_trained_on
from fsreg.runs.job import Job
from fsreg.runs.quiet import quiet_lightning
from fsreg.runs.scoring import score
from fsreg.runs.settings import Settings
from fsreg.runs.starting import caution, leave_unscored

log = logging.getLogger(__name__)


def fit_command(argv: list[str]) -> dict[str, Any]:
    settings = Settings("fit", argv)
    return train_and_test(settings.model, settings.datamodule, settings.record(), **settings.run_options())


def score_command(stage: str, path: str | None, argv: list[str]) -> dict[str, Any]:
    """`validate` or `test` the checkpoint at `path`, whose model and data settings are the defaults."""
    checkpoint = read_checkpoint(path) if path else {}
    settings = Settings(stage, argv, stored=_stored_settings(checkpoint, argv) if path else {})
    settings.datamodule.hold_out_for(settings.model.regressor.members)
    config, model, data = settings.record(), settings.model, settings.datamodule.folds()[0]
    job = Job(vars(settings.made.trainer), config | {"name": f"{config['name']}-{stage}"}, settings.made.wandb)
    model.restore(checkpoint)
    data.trained_encoder = model.schema.encoder
    started_from = model.config.get("started_from", {})
    with suppress(TooFewToSplit):  # a few new tasks, which need no split
        leave_unscored(data, started_from.get("tasks"))
    if may_have_trained_on(model.schema, model.config, data):
        # Only a test can take a table of new tasks. The base class refuses.
        (type(data) if stage == "test" else EpisodicData).test_as_new_tasks(data, model.schema)

    def work(folder: RunFolder) -> dict[str, Any]:
        if folder.config.exists() or folder.results.exists():
            raise InputError(f"{folder.path} already holds a run: choose another --run_dir")
        if job.ranks.is_global_zero:
            log.info("Run folder: %s", folder.path)
        job.on_rank_zero(lambda: folder.write_config(job.config))
        with job.loggers(folder, source=data.splits.source, fingerprint=data.splits.fingerprint) as loggers:
            results = score(job, folder, loggers, model, data, stage)
        results |= caution(started_from)
        results["train_seconds"] = checkpoint.get("callbacks", {}).get("Stopwatch", {}).get("seconds")
        job.on_rank_zero(lambda: folder.write_results(results))
        return results

    run_dir = settings.config.run_dir
    with quiet_lightning():
        return job.launch(RunFolder(run_dir.expanduser()) if run_dir else RunFolder.new(job.config["name"]), work)


def _stored_settings(checkpoint: dict[str, Any], argv: list[str]) -> dict[str, Any]:
    """What restores a checkpoint's model and data, but not its hardware."""
    config = checkpoint["fsreg"]["config"] | {"model": checkpoint["fsreg"]["model"]}
    kept = {key: config[key] for key in ("name", "seed_everything", "restarts", "patience", "model") if key in config}
    if "class_path" in config.get("data", {}):
        return kept | {"data": config["data"]}
    if not any(argument.startswith(("--config", "-c", "--data")) for argument in argv):
        raise InputError(
            "this model was trained from Python and does not name its data: add one, as in --config data/sines"
        )
    return kept
