"""Configs and flags to a model, a data module and a run's options, through LightningCLI."""

import copy
import io
import json
import re
from argparse import ArgumentError
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import set_parsing_settings
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from omegaconf.errors import OmegaConfBaseException

from fsreg.datamodules.base import EpisodicData
from fsreg.errors import InputError
from fsreg.models.base import Model
from fsreg.runs.configs import expand_configs
from fsreg.runs.dashboard import WandbOptions
from fsreg.runs.job import TRAINER_DEFAULTS
from fsreg.runs.literal import hide_in_stored, reveal
from fsreg.runs.quiet import quiet_lightning
from fsreg.runs.specs import check_only_modules, check_sizes, drop_foreign_defaults

set_parsing_settings(omegaconf_absolute_to_relative_paths=True)
register_type(torch.Size, serializer=list, deserializer=torch.Size)


class _Parser(LightningArgumentParser):
    def format_help(self, *args: Any) -> str:
        """Without the long lists of subclasses: torch alone has hundreds of modules."""
        return re.sub(r",\s+known\s+subclasses:[^)]{1500,}", "", super().format_help(*args))


class Settings(LightningCLI):
    """Parses the arguments, and makes the model and the data module. A run makes its own Trainers.

    Args:
        stored: Settings that come before all others.
        angles: Whether the target is known to be an angle. `data.period` says so too.
    """

    model: Model
    datamodule: EpisodicData

    @quiet_lightning()
    def __init__(
        self, command: str, argv: list[str], stored: dict[str, Any] | None = None, *, angles: bool = False
    ) -> None:
        self.command, self.given, self.stored, self.angles = command, argv, stored, angles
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
            parser_class=_Parser,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add = parser.add_argument
        add("--run_dir", type=Path | None, help="The run's folder; a stopped run resumes. By default, a new one.")
        add("--name", type=str | None, help="What results and dashboards call the run. By default, its config.")
        add("--extends", type=str | list[str] | None, help="In a config file: the configs that it builds on.")
        add("--for_angles", type=str | None, help="In a config file: the one to take if data.period is set.")
        add("--init_from", type=str | None, help="A checkpoint of the same model, whose weights are the start.")
        add("--restarts", type=int, default=1, help="Train this many times, and keep the best by val/loss.")
        add("--patience", type=int | None, help="Stop after this many validations in a row without a new best.")
        parser.add_class_arguments(WandbOptions, "wandb")
        if self.command != "fit":
            add("--ckpt_path", type=Path, required=True, help="The checkpoint, whose settings are the defaults.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self._parse(parser)
        if self.config.for_angles and self.config.data.get("init_args.period") and self.command == "fit":
            self.angles = True
            self._parse(parser)
        if not 0 <= self.config.seed_everything < 2**32:
            raise InputError("--seed_everything must be from 0 to 4294967295")
        check_sizes(self.config)
        drop_foreign_defaults(self.config.model)
        if self.command != "fit":
            check_only_modules(self.config)

    def _parse(self, parser: LightningArgumentParser) -> None:
        argv, names = expand_configs(self.given, angles=self.angles)
        self.name = "+".join(names) or "run"
        stored = [f"--config={yaml.safe_dump(hide_in_stored(self.stored), sort_keys=False)}"] if self.stored else []
        try:
            with redirect_stdout(printed := io.StringIO()):
                self.config = parser.parse_args(stored + argv)
        except (ArgumentError, OmegaConfBaseException) as error:
            raise InputError(_shorten(reveal(str(error)))) from error
        finally:
            print(reveal(printed.getvalue(), json.dumps), end="")  # --print_config

    def instantiate_classes(self) -> None:
        self.dumped = reveal(yaml.safe_load(self.parser.dump(self.config, format="yaml", skip_none=False)))
        for key, value in self.config.items():
            self.config[key] = reveal(value)
        try:
            self.made = self.parser.instantiate(self.config)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(_shorten(str(error))) from error
        self.model, self.datamodule = self.made.model, self.made.data
        if self.command == "fit":
            self.model.blueprint = self.dumped["model"]

    def run_options(self) -> dict[str, Any]:
        """The keywords of `fsreg.fit`."""
        options = {name: self.made[name] for name in ("run_dir", "restarts", "patience", "wandb", "init_from")}
        return options | {"seed": self.config.seed_everything} | vars(self.made.trainer)

    def record(self) -> dict[str, Any]:
        """The settings as plain data that works from any folder."""
        omitted = ("extends", "for_angles", "run_dir", "ckpt_path", "config")
        config = {key: copy.deepcopy(value) for key, value in self.dumped.items() if key not in omitted}
        config["trainer"] = {key: value for key, value in config["trainer"].items() if value is not None}
        if isinstance(path := config["data"].get("init_args", {}).get("path"), str):
            config["data"]["init_args"]["path"] = str(Path(path).expanduser().resolve())
        if config["init_from"] is not None:
            config["init_from"] = str(Path(config["init_from"]).expanduser().resolve())
        return config | {"name": self.config.name or self.name}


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
