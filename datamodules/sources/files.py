"""Find a publisher's files, whether they are loose, gzipped, in an archive or somewhere below a folder."""

import gzip
import hashlib
import lzma
import os
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from fsreg.errors import InputError

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MOST_FILES = 500_000  # below one folder
UNPACKING_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError)


@dataclass(frozen=True)
class File:
    """The unpacked bytes of a file. The path of an archive's member runs through the archive: `a.zip/folder/b.csv`."""

    path: PurePosixPath
    content: bytes = field(repr=False)

    @property
    def name(self) -> str:
        return plain_name(self.path.name)


def plain_name(name: str) -> str:
    """A file name in the form in which names are compared: lower case, without `.gz`."""
    return name.lower().removesuffix(".gz")


def is_single_file(path: Path) -> bool:
    """Whether `path` is one file's data, and not a folder or an archive to search."""
    return not path.is_dir() and not _is_archive(path)


def read_file(path: Path, name: str) -> File:
    """The file `name` in the folder or archive `path`; or else `path` itself, whatever it is called."""
    if is_single_file(path):
        return _read_loose(path)
    return only(find_files(path, re.escape(name)), name, path)


def read_files(path: Path, names: Sequence[str]) -> list[File]:
    """Several files that belong together. If `path` is one of them, the others are looked for beside it."""
    if not is_single_file(path):
        return [read_file(path, name) for name in names]
    if plain_name(path.name) not in map(plain_name, names):
        raise InputError(f"{path} is not {' or '.join(names)}. Point --data.path at one of those, or at their folder.")

    def beside(name: str) -> File:
        if plain_name(name) == plain_name(path.name):
            return _read_loose(path)
        found = [other for other in sorted(path.parent.iterdir()) if plain_name(other.name) == plain_name(name)]
        return only([_read_loose(other) for other in found], name, path.parent)

    return [beside(name) for name in names]


def find_files(path: Path, pattern: str) -> list[File]:
    """The files at or below `path` whose whole name, without `.gz`, matches a regular expression in any letter case.

    Loose files come first: archives are searched only if there are none, and only until one has a match.
    """
    wanted = re.compile(rf"(?!\.)(?:{pattern})(?:\.gz)?", re.IGNORECASE)  # macOS adds a hidden `._` twin to each file
    candidates = _walk(path) if path.is_dir() else [path]
    if loose := [_read_loose(file) for file in candidates if wanted.fullmatch(file.name)]:
        return loose
    for archive in filter(_is_archive, candidates):
        with _unpacking(archive):
            members = [_unpack(f"{archive.absolute()}/{name}", data) for name, data in _members(archive, wanted)]
        if members:
            return sorted(members, key=lambda file: file.path)
    return []


def only(files: Sequence[File], name: str, place: Path) -> File:
    """The one file that a search found. Identical copies count as one."""
    if not files:
        raise InputError(f"Found no {name} in {place}. Put it there, or point --data.path at the folder that has it.")
    for other in files[1:]:
        if other.content != files[0].content:
            raise InputError(f"{files[0].path} and {other.path} differ. Point --data.path at the one to use.")
    return files[0]


def fingerprint(*arrays: np.ndarray) -> str:
    """A short hash of the arrays' types, shapes and values."""
    digest = hashlib.sha256()
    for array in map(np.asarray, arrays):
        values = array.astype(str) if array.dtype == object else array  # an object array's bytes are addresses
        digest.update(f"{values.dtype}{values.shape}".encode())
        digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:12]


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ARCHIVE_SUFFIXES)


def _walk(folder: Path) -> list[Path]:
    files: list[Path] = []
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        visited.add(here.resolve())
        folders[:] = [name for name in folders if not name.startswith(".") and (here / name).resolve() not in visited]
        files += [here / name for name in names if not name.startswith(".")]
        if len(files) > MOST_FILES:
            raise InputError(f"{folder} holds over {MOST_FILES:,} files. Point --data.path at the data's own folder.")
    return sorted(files)


def _members(archive: Path, wanted: re.Pattern[str]) -> Iterator[tuple[str, bytes]]:
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            for name in zipped.namelist():
                if wanted.fullmatch(name.rpartition("/")[2]):
                    yield name, zipped.read(name)
    else:
        with tarfile.open(archive) as tarred:
            for member in tarred:
                if wanted.fullmatch(member.name.rpartition("/")[2]) and (stream := tarred.extractfile(member)):
                    yield member.name, stream.read()


def _read_loose(path: Path) -> File:
    with _unpacking(path):
        return _unpack(Path(os.path.normpath(path.absolute())).as_posix(), path.read_bytes())


def _unpack(path: str, content: bytes) -> File:
    return File(PurePosixPath(path), gzip.decompress(content) if path.lower().endswith(".gz") else content)


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except UNPACKING_ERRORS as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"Cannot read {path} ({cause}). If it is truncated or corrupt, get it again.") from error
