"""`fsreg.fit`: a run that is described in Python."""

import json
import os
from os import PathLike
from pathlib import Path
from typing import Any

from lightning import LightningDataModule

from fsreg.blueprint import defaults, describe, given_arguments
from fsreg.datamodules.base import EpisodicData
from fsreg.errors import InputError
from fsreg.models.base import Model
from fsreg.runs.fitting import train_and_test


def fit(model: Model | str | PathLike[str], data: EpisodicData, **options: Any) -> dict[str, Any]:
    """Train a model, leave it with its best weights, and test them.

    Args:
        model: A new model, or a config's name or path. A config gives the model, the defaults of the keywords, and
            the settings that `data` was not given.
        data: A data module, such as a `Table`.

    Keyword Args:
        run_dir: The run's folder. A run that was stopped there resumes. By default, a new one under `runs/`.
        seed: Of the starting weights and the training episodes.
        restarts: Train this many times from different starts, and keep the best by `val/loss`.
        patience: Stop after this many validations in a row without a new best.
        init_from: A checkpoint of the same model, whose weights are the start. The data may have new categories.
        wandb: A `WandbOptions`.
        options: The rest go to `lightning.Trainer`, such as `max_steps`.

    Returns:
        The contents of `results.json`, and the paths `run_dir` and `checkpoint`, which `fsreg.load` takes.
    """
    if not isinstance(data, EpisodicData):
        raise InputError(f"data must be a data module, such as Table.from_frame(...), and not a {type(data).__name__}")
    if isinstance(model, str | PathLike):
        from fsreg.runs.settings import Settings  # only configs need a parser

        any_data = {"data": {"class_path": "fsreg.datamodules.Table"}}  # for a config that names none
        seed = [f"--seed_everything={options['seed']}"] if "seed" in options else []
        settings = Settings(
            "fit", ["--config", os.fspath(model), *seed], any_data, angles=bool(getattr(data, "period", 0))
        )
        model, data = settings.model, _with_settings_of(settings.datamodule, data)
        config = _with_options(settings.record(), options)
        options = settings.run_options() | options
    else:
        config = {"name": f"{data.name}_{type(model).__name__.lower()}", "model": describe(model)}
        config = _with_options(config | {"seed_everything": 0, "restarts": 1, "patience": None, "trainer": {}}, options)
    data.hold_out_for(model.regressor.members)  # which settles the sizes of episodes
    return train_and_test(model, data, config | {"data": _describe_data(data)}, **options)


def _with_options(config: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in options.items() if name not in ("run_dir", "wandb")}
    if kept.get("init_from") is not None:
        kept["init_from"] = str(Path(kept["init_from"]).expanduser().resolve())
    trainer = json.loads(json.dumps(kept, default=lambda value: type(value).__name__))
    names = {"seed": "seed_everything", "restarts": "restarts", "patience": "patience", "init_from": "init_from"}
    run = {key: trainer.pop(name) for name, key in names.items() if name in trainer}
    return config | run | {"trainer": config["trainer"] | trainer}


def _with_settings_of(configured: EpisodicData, data: EpisodicData) -> EpisodicData:
    """`data` with each setting of `configured` that it takes and was not given. Its rows stay its own."""
    usual, free = defaults(type(configured)), defaults(type(data)).keys() - given_arguments(data).keys() - {"path"}
    settings = {k: v for k, v in given_arguments(configured).items() if k in free and v != usual.get(k)}
    if not settings:
        return data
    args, kwargs = data.arguments
    merged: Any = type(data)(*args, **settings, **kwargs)
    if getattr(merged, "frame", ...) is None:  # `from_frame` adds it after the constructor
        merged.frame = vars(data)["frame"]
    return merged


def _describe_data(data: EpisodicData) -> dict[str, Any]:
    no_settings = {*vars(LightningDataModule()), "training_seed", "members"}
    plain = {k: v for k, v in vars(data).items() if isinstance(v, bool | int | float | str) and k not in no_settings}
    return {"class": type(data).__name__, **plain, "augmentation": data.augmentation and vars(data.augmentation)}
