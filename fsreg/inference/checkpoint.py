"""Reading and writing checkpoints. They hold only tensors and plain data, so loading one runs no pickled code."""

import io
import warnings
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZipFile

import torch

from fsreg.errors import InputError
from fsreg.files import replacing
from fsreg.inference.migrations import MIGRATIONS

FORMAT_VERSION = len(MIGRATIONS) + 1


class DamagedCheckpoint(InputError):
    """A file whose bytes are not those that were saved."""


def write_checkpoint(checkpoint: dict[str, Any], path: str | PathLike[str]) -> None:
    torch.save(checkpoint, content := io.BytesIO())  # torch would report a full disk as an error of its own
    with replacing(Path(path)) as file:
        file.write(content.getbuffer())


def read_checkpoint(path: str | PathLike[str]) -> dict[str, Any]:
    """A checkpoint of any release, in today's format."""
    try:
        with Path(path).open("rb") as file:
            checkpoint = _load(file)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError) as error:
        advice = "a run keeps its best in checkpoints/best.ckpt"
        raise InputError(f"there is no checkpoint file at {path}; {advice}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if not isinstance(checkpoint, dict) or "fsreg" not in checkpoint:
        raise InputError(f"{path} is not an fsreg checkpoint")
    return upgrade(checkpoint, path)


def upgrade(checkpoint: dict[str, Any], origin: object) -> dict[str, Any]:
    """Bring a checkpoint into today's format, in place."""
    if (version := checkpoint["fsreg"]["format"]) > FORMAT_VERSION:
        raise InputError(f"{origin} has format {version}, and this fsreg reads up to {FORMAT_VERSION}: upgrade fsreg")
    for migrate in MIGRATIONS[version - 1 :]:
        migrate(checkpoint)
    checkpoint["fsreg"]["format"] = FORMAT_VERSION
    return checkpoint


def _load(file: BinaryIO) -> Any:
    """torch writes a zip with checksums, and never checks them. It gets a copy of what `zipfile` has checked."""
    try:
        with ZipFile(file) as archive, ZipFile(checked := io.BytesIO(), "w") as copy:
            if sum(entry.file_size for entry in archive.infolist()) > file.seek(0, io.SEEK_END):
                raise ValueError("its parts are larger than the file")
            for name in archive.namelist():
                copy.writestr(name, archive.read(name))
        checked.seek(0)
        with warnings.catch_warnings(action="ignore"):  # torch warns about a foreign pickle before refusing it
            return torch.load(checked, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # a changed byte can raise nearly anything
        raise DamagedCheckpoint(f"{file.name} is truncated, damaged or not an fsreg checkpoint") from error
