"""The cache folder, and downloads into it."""

import http.client
import logging
import os
import shutil
import urllib.request
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock
from tqdm import tqdm

from fsreg.errors import InputError
from fsreg.files import replacing

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30.0  # of silence from the server, not of the whole transfer


@dataclass(frozen=True)
class Remote:
    """A publisher's file, and its name in the cache folder."""

    url: str
    filename: str


def cache_folder() -> Path:
    """Where downloads and renders are kept: $FSREG_CACHE, or else the user's cache folder."""
    return Path(os.environ.get("FSREG_CACHE") or platformdirs.user_cache_path("fsreg")).expanduser()


def locate(path: Path | None, remote: Remote, *, download: bool) -> Path:
    """The given path, which must exist; with none, the cached copy of `remote`, downloaded if that is allowed."""
    if path is not None:
        path = Path(path).expanduser()
        if not path.exists():
            raise InputError(f"{path} does not exist. Point --data.path at your copy of {remote.url}")
        return path

    target = cache_folder() / remote.filename
    if target.exists():
        return target
    remedy = f"Get {remote.url} and save it as {target}, or point --data.path at your copy."
    if os.environ.get("FSREG_OFFLINE"):
        raise InputError(f"{remote.filename} is not in the cache, and FSREG_OFFLINE forbids downloads. {remedy}")
    if not download:
        raise InputError(f"{remote.filename} is not in the cache, and downloads are switched off. {remedy}")
    with locked(target):
        if not target.exists():  # another process may have fetched it while this one waited
            try:
                _fetch(remote, target)
            except (OSError, http.client.HTTPException) as error:
                raise InputError(f"Could not download {remote.filename} ({error}). {remedy}") from error
    return target


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Keep other processes away from a file of the cache."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            yield
    except OSError as error:
        raise InputError(f"Cannot write {target} ({error}). Set FSREG_CACHE to a writable folder.") from error


def _fetch(remote: Remote, target: Path) -> None:
    log.info("Downloading %s to %s", remote.url, target)
    with urllib.request.urlopen(remote.url, timeout=TIMEOUT_SECONDS) as response, replacing(target) as file:
        if response.headers.get_content_type() == "text/html":
            raise OSError("the server sent a web page instead")
        length = response.headers.get("Content-Length", "")
        expected = int(length) if length.isdecimal() else None
        with tqdm.wrapattr(file, "write", total=expected, desc=remote.filename) as counted:
            shutil.copyfileobj(response, counted)
        file.flush()
        received = file.tell()
        if received == 0 or expected not in (None, received):
            raise OSError(f"the transfer broke off after {received:,} bytes")
        if target.suffix == ".zip" and not zipfile.is_zipfile(file.name):
            raise OSError("what arrived is not a whole zip archive")
