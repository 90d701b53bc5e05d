"""Reading and writing checkpoints. They hold only tensors and plain data, so loading one runs no pickled code."""

import pickle
import warnings
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from fsreg.blueprint import instantiate
from fsreg.errors import InputError
from fsreg.files import replacing

if TYPE_CHECKING:
    from fsreg.models.base import Model

FORMAT_VERSION = 1


def write_checkpoint(checkpoint: dict[str, Any], path: str | PathLike[str]) -> None:
    with replacing(Path(path)) as file:
        torch.save(checkpoint, file)


def read_checkpoint(path: str | PathLike[str]) -> dict[str, Any]:
    if not Path(path).is_file():
        raise InputError(f"there is no checkpoint file at {path}; a run keeps its best in checkpoints/best.ckpt")
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns about a foreign pickle before refusing it
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, OSError, EOFError, LookupError, ValueError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is truncated, damaged or not an fsreg checkpoint") from error
    if not isinstance(checkpoint, dict) or "fsreg" not in checkpoint:
        raise InputError(f"{path} is not an fsreg checkpoint")
    if (version := checkpoint["fsreg"]["format"]) > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, and this fsreg reads up to {FORMAT_VERSION}: upgrade fsreg")
    return checkpoint


def load(path: str | PathLike[str], **arguments: Any) -> "Model":
    """The trained model in a checkpoint, on the CPU and ready to predict.

    Args:
        arguments: Replace the model's own, for a module that cannot be rebuilt from its name: `backbone=MyNet()`.
    """
    checkpoint = read_checkpoint(path)
    blueprint = checkpoint["fsreg"]["model"]
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        model = instantiate(blueprint | {"init_args": blueprint.get("init_args", {}) | arguments})
        model.blueprint = blueprint
        model.restore(checkpoint)
    return model.eval()
