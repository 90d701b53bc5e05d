"""`fit`, `validate` and `test`, through LightningCLI."""

import json
import math
import re
from argparse import ArgumentError, ArgumentParser
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import set_parsing_settings
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import rank_zero_only
from omegaconf.errors import OmegaConfBaseException

from fsreg.checkpoint import read_checkpoint
from fsreg.cli.configs import expand_configs
from fsreg.datamodules.base import EpisodicData
from fsreg.errors import InputError
from fsreg.models.base import Model
from fsreg.runs.fitting import fit
from fsreg.runs.folder import RunFolder
from fsreg.runs.job import TRAINER_DEFAULTS, Job
from fsreg.runs.loggers import Dashboard
from fsreg.runs.quiet import quiet_lightning
from fsreg.runs.scoring import score
from fsreg.runs.tables import results_table

set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
register_type(torch.Size, serializer=list, deserializer=torch.Size)


class Settings(LightningCLI):
    """Parses the arguments, and makes the model and the data module. A run makes its own Trainers."""

    model: Model
    datamodule: EpisodicData

    def __init__(self, command: str, argv: list[str]) -> None:
        self.command, self.argv = command, argv
        super().__init__(
            Model,
            EpisodicData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_kwargs={
                "prog": f"fsreg {command}",
                "parser_mode": "omegaconf+",
                "exit_on_error": False,
                "allow_abbrev": False,
            },
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--run_dir", type=Path | None, help="The run's folder; a stopped run resumes. By default, a new one.")
        add("--name", type=str | None, help="What results and dashboards call the run. By default, its config.")
        add("--extends", type=str | list[str] | None, help="In a config file: the configs that it builds on.")
        add("--restarts", type=int, default=1, help="Train this many times, and keep the best by val/loss.")
        add("--patience", type=int | None, help="Stop after this many validations in a row without a new best.")
        parser.add_class_arguments(Dashboard, "wandb")
        if self.command != "fit":
            add("--ckpt_path", type=Path, required=True, help="The checkpoint, whose settings are the defaults.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            self.config = parser.parse_args(self.argv)
        except (ArgumentError, OmegaConfBaseException) as error:
            raise InputError(_shorten(str(error))) from error
        if not 0 <= self.config.seed_everything < 2**32:
            raise InputError("--seed_everything must be from 0 to 4294967295")

    def instantiate_classes(self) -> None:
        try:
            self.made = self.parser.instantiate(self.config)
        except (ValueError, TypeError) as error:
            raise InputError(_shorten(str(error))) from error
        self.model, self.datamodule = self.made.model, self.made.data

    def record(self, name: str) -> dict[str, Any]:
        """The settings as plain data that works from any folder."""
        config = yaml.safe_load(self.parser.dump(self.config, format="yaml"))
        config = {key: value for key, value in config.items() if key not in ("extends", "run_dir", "ckpt_path")}
        if isinstance(path := config["data"].get("init_args", {}).get("path"), str):
            config["data"]["init_args"]["path"] = str(Path(path).expanduser().resolve())
        return config | {"name": self.config.name or name}


def _shorten(message: str) -> str:
    """jsonargparse lists every type that a value failed to be. The deepest complaint is the one that helps."""
    lines = [line.strip(" -") for line in message.splitlines()]
    keys = [match[1] for line in lines if (match := re.match(r'Parser key "(.+)":', line))]
    noise = (
        "Parser key",
        "Does not validate",
        "Subtypes",
        "Errors",
        "Given value",
        "Problem with",
        "Expected a <class 'N",
    )
    causes = list(dict.fromkeys(line for line in lines if line and not line.startswith(noise)))
    return (f"{'.'.join(dict.fromkeys(keys))}: " if keys else "") + "; ".join(causes or lines)[:400]


def _stored_settings(argv: list[str]) -> tuple[dict[str, Any] | None, list[str]]:
    """The checkpoint named in `argv`, and the arguments that restore its model and data, but not its hardware."""
    finder = ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--ckpt_path")
    if (path := finder.parse_known_args(argv)[0].ckpt_path) is None:
        if not any("help" in argument or argument == "-h" for argument in argv):
            raise InputError("name the checkpoint to score with --ckpt_path")
        return None, []
    checkpoint = read_checkpoint(path)
    config = checkpoint["fsreg"]["config"] | {"model": checkpoint["fsreg"]["model"]}
    kept = {key: config[key] for key in ("name", "seed_everything", "restarts", "patience", "model") if key in config}
    if "class_path" in config.get("data", {}):
        kept["data"] = config["data"]
    elif not any(argument.startswith(("--config", "-c", "--data")) for argument in argv):
        raise InputError(
            f"{path} was trained from Python and does not name its data: add one, as in --config data/sines"
        )
    return checkpoint, [f"--config={json.dumps(kept)}"]


def _evaluate(settings: Settings, job: Job, checkpoint: dict[str, Any]) -> dict[str, Any]:
    model, data = settings.model, settings.datamodule.folds()[0]
    model.restore(checkpoint)
    trained_on, given = ((s.training_points, s.y_mean, s.y_std) for s in (model.schema, data.schema))
    if data.has_random_split and not all(map(math.isclose, trained_on, given)):
        raise InputError(
            "these are not the rows or the split that the checkpoint was trained on, so what is held out now may "
            "have been trained on. Restore the data and its seed, or use `predict` on new data"
        )

    def work(folder: RunFolder) -> dict[str, Any]:
        if folder.config.exists() or folder.results.exists():
            raise InputError(f"{folder.path} already holds a run: choose another --run_dir")
        job.on_rank_zero(lambda: folder.write_config(job.config))
        with job.loggers(folder, source=data.splits.source, fingerprint=data.splits.fingerprint) as loggers:
            results = score(job, folder, loggers, model, data, settings.command)
        results["train_seconds"] = checkpoint.get("callbacks", {}).get("Stopwatch", {}).get("seconds")
        job.on_rank_zero(lambda: folder.write_results(results))
        return results

    run_dir = settings.config.run_dir
    with quiet_lightning():
        return job.launch(RunFolder(run_dir.expanduser()) if run_dir else RunFolder.new(job.config["name"]), work)


def main(command: str, argv: list[str]) -> None:
    if command == "fit" and not argv:
        raise InputError("name what to train, as in `fit --config sines_nggp`; `fsreg configs` lists the choices")
    if command == "fit" and any(argument.startswith("--ckpt_path") for argument in argv):
        raise InputError("fit takes no checkpoint: to resume a run, repeat its command with its --run_dir")
    checkpoint, stored = (None, []) if command == "fit" else _stored_settings(argv)
    argv, names = expand_configs(argv)
    with quiet_lightning():
        settings = Settings(command, stored + argv)
    config, made = settings.record("+".join(names) or "run"), settings.made
    trainer = vars(made.trainer)
    if checkpoint is None:
        settings.model.blueprint = config["model"]
        options = {name: made[name] for name in ("run_dir", "restarts", "patience", "wandb")}
        results = fit(
            settings.model, settings.datamodule, seed=config["seed_everything"], config=config, **options, **trainer
        )
    else:
        config["name"] += f"-{command}"
        results = _evaluate(settings, Job(trainer, config, made.wandb), checkpoint)
    rank_zero_only(print)(results_table(results))
