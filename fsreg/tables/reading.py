"""Files and folders to data frames, in which each row is indexed by its file and line."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from fsreg.errors import InputError
from fsreg.tables.delimited import read_delimited
from fsreg.tables.names import PLACE, listing, name_key
from fsreg.tables.workbooks import read_workbook

log = logging.getLogger(__name__)

WORKBOOKS = (".xlsx", ".xlsm", ".xls")
SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".txt.gz", ".parquet", *WORKBOOKS)
CHUNK_CELLS = 1 << 20
LIMITS = {"rows": 10_000_000, "cells": 200_000_000, "bytes": 2_000_000_000}
"""Of a table that is held whole in memory."""


@dataclass(frozen=True)
class FileOptions:
    """How to find the table in a file.

    Attributes:
        file_column: A column to fill with the file's name, in a folder's files that have no such column.
        expected: Names of columns that the table should have, by which its sheet and its header row are recognised.
        sheet: The sheet of a workbook. By default, the visible one that has the expected columns.
        encoding: The encoding of a text file. By default, UTF-8.
    """

    file_column: str | None = None
    expected: Sequence[str] = ()
    sheet: str | None = None
    encoding: str | None = None


def read_table(path: str | Path, **options: Any) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or Excel file, or a folder of them, without empty rows or a title above the header.

    Args:
        options: The fields of `FileOptions`.
    """
    path = Path(path).expanduser()
    files = table_files(path)
    _refuse_large(path, (size for file in files for size in _sizes(file)))
    chunks: list[pd.DataFrame] = []

    def read() -> Iterator[tuple[int, int, int]]:
        for chunk in _read_files(path, files, FileOptions(**options)):
            chunks.append(chunk)
            yield len(chunk), chunk.size, 0

    _refuse_large(path, read())
    return join_chunks(chunks)


def read_chunks(path: str | Path, **options: Any) -> Iterator[pd.DataFrame]:
    """The rows of `read_table` a few megabytes at a time, with the first file's columns. Yields at least once."""
    path = Path(path).expanduser()
    return _read_files(path, table_files(path), FileOptions(**options))


def join_chunks(chunks: Sequence[pd.DataFrame]) -> pd.DataFrame:
    frame = pd.concat([chunk for chunk in chunks if len(chunk)] or chunks[:1])
    frame.attrs = chunks[0].attrs
    return frame


def _read_files(path: Path, files: list[Path], options: FileOptions) -> Iterator[pd.DataFrame]:
    columns: dict[str, str] = {}
    file_column = options.file_column
    for file in files:
        for chunk in _read_file(file, options):
            if file_column and path.is_dir() and name_key(file_column) not in map(name_key, chunk.columns):
                chunk.insert(0, file_column, Path(file.name.removesuffix(".gz")).stem)
            chunk.attrs["source"] = str(path)
            if not path.is_dir():
                yield chunk
                continue
            own = {name_key(name): name for name in chunk.columns}
            columns = columns or own
            if own.keys() != columns.keys() or len(own) < chunk.shape[1]:
                raise InputError(
                    f"{file} has the columns {listing(chunk.columns)}, but the folder's first file has "
                    f"{listing(columns.values())}. Give all files the same columns, or move this one out."
                )
            yield chunk[[own[key] for key in columns]].set_axis(list(columns.values()), axis=1)


def table_files(path: Path) -> list[Path]:
    """The file itself, or the tables in a folder but for hidden files and Excel's lock files."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the path of a table, or of a folder of tables.")
    if not path.is_dir():
        return [path]
    visible = sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
    tables = [file for file in visible if file.name.lower().endswith(SUFFIXES) and file.is_file()]
    if not tables:
        raise InputError(f"{path} holds no table. Tables end in {', '.join(SUFFIXES)}.")
    if others := sorted(set(visible) - set(tables)):
        log.warning("%s: not read, since they are not tables: %s.", path, listing(file.name for file in others))
    return tables


def _refuse_large(path: Path, sizes: Iterable[tuple[int, int, int]]) -> None:
    """Stop as soon as the parts of a table add up to more than a limit."""
    total = np.zeros(len(LIMITS), int)
    for size in sizes:
        total += size
        for (what, limit), count in zip(LIMITS.items(), total, strict=True):
            if count > limit:
                raise InputError(f"{path} has more than {limit:,} {what}, which is the limit. Use a part of it.")


def _sizes(file: Path) -> Iterator[tuple[int, int, int]]:
    """The rows, cells and bytes of a file's parts, as far as they can be counted without parsing it."""
    with _explaining(file):
        if file.suffix.lower() == ".parquet":
            from pyarrow.parquet import read_metadata

            metadata = read_metadata(file)
            yield metadata.num_rows, metadata.num_rows * metadata.num_columns, 0
        elif file.suffix.lower() not in WORKBOOKS:
            with pa.input_stream(file) as stream:
                while block := stream.read(1 << 22):
                    yield block.count(b"\n") or block.count(b"\r"), max(map(block.count, b",;\t")), len(block)


def _read_file(file: Path, options: FileOptions) -> Iterator[pd.DataFrame]:
    if file.suffix.lower() == ".parquet":
        chunks = _read_parquet(file)
    elif file.suffix.lower() in WORKBOOKS:
        chunks = read_workbook(file, options.sheet, options.expected, CHUNK_CELLS)
    else:
        chunks = read_delimited(file, options.encoding, options.expected, CHUNK_CELLS)
    with _explaining(file):
        for chunk in chunks:
            lines = np.arange(len(chunk))
            chunk.index = pd.MultiIndex([[str(file)], chunk.index], [np.zeros_like(lines), lines], names=PLACE)
            yield chunk


def _read_parquet(file: Path) -> Iterator[pd.DataFrame]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(file) as parquet:
        names = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]
        batches = parquet.iter_batches(max(CHUNK_CELLS // max(len(names), 1), 1024), columns=names)
        line = 1
        for batch in batches if parquet.metadata.num_rows else [parquet.schema_arrow.empty_table().select(names)]:
            chunk = batch.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
            yield chunk.set_axis(range(line, line + len(chunk)))
            line += len(chunk)


@contextmanager
def _explaining(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeError as error:
        raise InputError(
            f"{file} is not {getattr(error, 'encoding', 'such').upper()} text. Name its encoding, such as cp1252 or "
            'utf-16, with --data.encoding (--encoding for `predict`), or save it as "CSV UTF-8".'
        ) from None
    except (OSError, ValueError, LookupError, BadZipFile, ParseError, pa.ArrowException) as error:
        raise InputError(f"{file} cannot be read as a table: {str(error)[:200]}") from None
