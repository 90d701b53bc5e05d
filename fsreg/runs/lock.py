"""Keeping a second job out of a run's folder."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fsreg.errors import InputError
from fsreg.files import PARTIAL_FILES

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def owning(folder: Path) -> Iterator[None]:
    """Make `folder` and hold it, or raise an `InputError`."""
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / ".lock", timeout=0, fallback_to_soft=False))
        except Timeout:
            raise InputError(f"another job is running in {folder}") from None
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise InputError(f"cannot use {folder} as the run's folder: {error.strerror}") from error
            stack.enter_context(_marked(folder / ".owner"))
        for leftover in folder.glob(f"checkpoints/{PARTIAL_FILES}"):
            leftover.unlink()
        yield


@contextmanager
def _marked(marker: Path) -> Iterator[None]:
    """A marker outlives a job that is killed. So it names the job, which takes it over when it is requeued."""
    job = os.environ.get("SLURM_JOB_ID") or secrets.token_hex(6)
    owner = f"{job} {os.environ.get('SLURM_RESTART_COUNT', 0)}"
    try:
        with marker.open("x") as file:
            file.write(owner)
    except FileExistsError:
        if (earlier := marker.read_text()) == owner or not earlier.startswith(f"{job} "):
            raise InputError(f"another job is running in {marker.parent}. If it has ended, delete {marker}") from None
        marker.write_text(owner)
    try:
        yield
    finally:
        marker.unlink(missing_ok=True)
