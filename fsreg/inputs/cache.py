"""The cache folder, and features that are kept in it by their inputs' content."""

import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import platformdirs
from filelock import FileLock
from tqdm import tqdm

from fsreg.errors import InputError

_COMMIT_EVERY = 256


def cache_folder() -> Path:
    """Where downloads, renders and features are kept: $FSREG_CACHE, or else the user's cache folder."""
    return Path(os.environ.get("FSREG_CACHE") or platformdirs.user_cache_path("fsreg")).expanduser()


def is_offline() -> bool:
    return bool(os.environ.get("FSREG_OFFLINE"))


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Keep other processes away from a file of the cache."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            yield
    except OSError as error:
        raise InputError(f"Cannot write {target} ({error}). Set FSREG_CACHE to a writable folder.") from error


def digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def cached(
    what: str, recipe: object, keys: Sequence[bytes], compute: Callable[[list[int]], Iterable[bytes]]
) -> list[bytes]:
    """The value of each key. Only one process computes it, once, and an interrupted one loses little.

    Args:
        what: The inputs, in the plural, for the file's name and the progress bar.
        recipe: Its `repr` holds all else that the values depend on.
        compute: Yields the values of the keys at some positions.
    """
    path = cache_folder() / f"{what}_{digest(repr(recipe).encode()).hex()[:16]}.sqlite"
    try:
        with locked(path), closing(sqlite3.connect(path)) as database:
            database.executescript("pragma synchronous = off; create table if not exists kept (key primary key, value)")
            positions, values = dict(zip(keys, range(len(keys)), strict=True)), {}
            for key in positions:
                if row := database.execute("select value from kept where key = ?", (key,)).fetchone():
                    values[key] = row[0]
            if missing := sorted(position for key, position in positions.items() if key not in values):
                progress = tqdm(compute(missing), f"Encoding {what}", len(missing), unit="", delay=2, disable=None)
                for done, (position, value) in enumerate(zip(missing, progress, strict=True), 1):
                    values[keys[position]] = value
                    database.execute("insert into kept values (?, ?)", (keys[position], value))
                    if done % _COMMIT_EVERY == 0 or done == len(missing):
                        database.commit()
    except sqlite3.Error as error:
        raise InputError(f"Cannot use the cache {path} ({error}). Delete it, or set FSREG_CACHE elsewhere.") from error
    return [values[key] for key in keys]


def as_rows(values: Sequence[bytes], dtype: np.dtype) -> np.ndarray:
    """Cached values of one size as an array with a row for each."""
    return np.frombuffer(bytearray().join(values), dtype)
