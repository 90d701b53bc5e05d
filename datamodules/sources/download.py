"""The cache folder, and downloads into it."""

import ftplib
import logging
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

from fsreg.errors import InputError
from fsreg.files import replacing
from fsreg.inputs.cache import cache_folder, is_offline, locked

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30.0  # of silence from the server, not of the whole transfer


@dataclass(frozen=True)
class Remote:
    """A publisher's file, and its name in the cache folder."""

    url: str
    filename: str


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
    if is_offline():
        raise InputError(f"{remote.filename} is not in the cache, and FSREG_OFFLINE forbids downloads. {remedy}")
    if not download:
        raise InputError(f"{remote.filename} is not in the cache, and downloads are switched off. {remedy}")
    with locked(target):
        if not target.exists():  # another process may have fetched it while this one waited
            try:
                _fetch(remote, target)
            except ftplib.all_errors as error:  # these include OSError, and so the errors of HTTP
                raise InputError(f"Could not download {remote.filename} ({error}). {remedy}") from error
    return target


def _fetch(remote: Remote, target: Path) -> None:
    """No publisher's checksum is known, so a download is only checked to be a whole file of its kind."""
    import pooch

    log.info("Downloading %s to %s", remote.url, target)
    downloader = pooch.FTPDownloader if remote.url.startswith("ftp:") else pooch.HTTPDownloader
    with replacing(target) as file:
        downloader(timeout=TIMEOUT_SECONDS, progressbar=True, chunk_size=1 << 16)(remote.url, file, None)
        file.flush()
        with Path(file.name).open("rb") as arrived:
            if re.match(rb"\s*(<!doctype html|<html|$)", arrived.read(1024), re.IGNORECASE):
                raise OSError("the server sent a web page, or nothing")
            if target.suffix == ".zip" and not zipfile.is_zipfile(arrived):
                raise OSError("what arrived is not a whole zip archive")
