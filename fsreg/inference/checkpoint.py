"""Reading and writing checkpoints. They hold only tensors and plain data, so loading one runs no pickled code."""

import errno
import io
import shutil
import warnings
from os import PathLike
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO
from zipfile import ZipFile

import torch

from fsreg.errors import InputError
from fsreg.files import replacing
from fsreg.inference.migrations import MIGRATIONS

FORMAT_VERSION = len(MIGRATIONS) + 1
_IN_MEMORY = 2**27  # bytes of a checkpoint's checked copy


class DamagedCheckpoint(InputError):
    """A file whose bytes are not those that were saved."""


def write_checkpoint(checkpoint: dict[str, Any], path: str | PathLike[str]) -> None:
    with replacing(Path(path)) as file:
        try:
            torch.save(checkpoint, file)
        except RuntimeError as error:  # torch reports a full disk as an error of its own
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None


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
        with SpooledTemporaryFile(_IN_MEMORY) as checked:
            with ZipFile(file) as archive, ZipFile(checked, "w") as copy:
                if sum(entry.file_size for entry in archive.infolist()) > file.seek(0, io.SEEK_END):
                    raise ValueError("its parts are larger than the file")
                for entry in archive.infolist():
                    with archive.open(entry) as part, copy.open(entry.filename, "w", force_zip64=True) as copied:
                        shutil.copyfileobj(part, copied)
            checked.seek(0)
            with warnings.catch_warnings(action="ignore"):  # torch warns about a foreign pickle before refusing it
                return torch.load(checked, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # a changed byte can raise nearly anything
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:  # for the copy
            raise
        raise DamagedCheckpoint(f"{file.name} is truncated, damaged or not an fsreg checkpoint") from error
