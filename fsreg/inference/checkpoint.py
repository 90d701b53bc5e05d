"""Reading and writing checkpoints. They hold only tensors and plain data, so loading one runs no pickled code."""

import pickle
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from fsreg.errors import InputError
from fsreg.files import replacing
from fsreg.inference.migrations import MIGRATIONS

FORMAT_VERSION = len(MIGRATIONS) + 1


def write_checkpoint(checkpoint: dict[str, Any], path: str | PathLike[str]) -> None:
    with replacing(Path(path)) as file:
        torch.save(checkpoint, file)


def read_checkpoint(path: str | PathLike[str]) -> dict[str, Any]:
    """A checkpoint of any release, in today's format."""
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
    for migrate in MIGRATIONS[version - 1 :]:
        migrate(checkpoint)
    checkpoint["fsreg"]["format"] = FORMAT_VERSION
    return checkpoint
