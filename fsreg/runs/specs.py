"""Checks on the classes and arguments that a parsed config names, before any is made."""

import math
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any

from jsonargparse import Namespace
from torch import nn

from fsreg.blueprint import Recorded, defaults, find_class
from fsreg.datamodules.augmentation import Augmentation
from fsreg.datamodules.base import EpisodicData
from fsreg.errors import InputError

_LARGEST = {"model": 2**14, "data": 10**6}
_LARGEST_BY_NAME = {"seed": math.inf, "tasks_per_step": 2**16, "size": 2048, "crop_to": 2048, "folds": 1000}
_LARGEST_BY_NAME |= dict.fromkeys(("depth", "blocks", "layers", "members", "components", "harmonics"), 256)


def _walk(value: Any, key: str, owner: str = "") -> Iterator[tuple[str, str, Any]]:
    """Each class and each plain value, with its name on the command line and the class that it belongs to."""
    if isinstance(value, Namespace | dict):
        entries = value if isinstance(value, dict) else vars(value)
        if "class_path" in entries:
            owner = entries["class_path"]
            yield key, owner, value
        for name, inner in list(entries.items()):
            if name != "class_path":
                yield from _walk(inner, key if name == "init_args" else f"{key}.{name}", owner)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _walk(item, key, owner)
    else:
        yield key, owner, value


def drop_foreign_defaults(model: Namespace) -> None:
    """Give other libraries' classes only what the user set.

    The parser spells out the defaults of all their bases, which some cannot take and a checkpoint cannot hold.
    """
    for _, owner, spec in _walk(model, "model"):
        if isinstance(spec, Namespace) and "init_args" in spec:
            made = resolve_name(owner)
            if isinstance(made, type) and not issubclass(made, Recorded):
                for name, default in defaults(made).items():
                    if name in spec.init_args and repr(spec.init_args[name]) == repr(default):
                        del spec.init_args[name]


def check_sizes(config: Namespace) -> None:
    """Refuse a number that could only be a slip, before it takes all the memory."""
    for section, usual in _LARGEST.items():
        for key, owner, value in _walk(config[section], section):
            largest = _LARGEST_BY_NAME.get(key.rpartition(".")[2], usual)
            if isinstance(value, int) and owner.startswith("fsreg.") and value > largest:
                raise InputError(f"{key} is {value:,}, and the most that fsreg takes is {largest:,}")
            if isinstance(value, float) and math.isnan(value):
                raise InputError(f"{key} must be a number, not nan")


def check_only_modules(config: Namespace) -> None:
    """A checkpoint's settings may name modules and data modules, and nothing else that can be called."""
    for section in ("model", "data"):
        for key, owner, value in _walk(config[section], section):
            if isinstance(value, Namespace | dict):
                find_class(owner, (nn.Module, EpisodicData, Augmentation))
            elif callable(value):
                raise InputError(f"the checkpoint's {key} names a function, and only modules are ever called")
