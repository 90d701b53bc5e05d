"""Strict parsing of the publishers' text tables: what does not fit a format is refused by line, never guessed at."""

import io
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from fsreg.datamodules.sources.files import File
from fsreg.errors import InputError
from fsreg.tables.cells import is_missing
from fsreg.tables.names import PLACE, column_position, quote_cell


def malformed(file: File, cause: str) -> InputError:
    """The error for a file that departs from its publisher's format."""
    return InputError(f"{file.path}: {cause}. Use the file whole, as its publisher ships it.")


def first_line(file: File) -> str:
    """The line that names the columns."""
    try:
        return re.split(rb"[\r\n]", file.content[:65_536], maxsplit=1)[0].decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise malformed(file, "it is not UTF-8 text") from error


def read_cells(
    file: File, keep: Sequence[str], *, separator: str | None, names: Sequence[str] | None = None, skip: int = 0
) -> pd.DataFrame:
    """The text of the columns `keep`, indexed by file and line, without the empty lines.

    Args:
        separator: None stands for runs of white space.
        names: A name for each cell of a line. By default line 1 gives them.
        skip: Lines before the data, if `names` are given.
    """
    header, content = first_line(file), file.content
    if names is None:
        names, skip = [name.strip(' "') for name in header.split(separator)], 1
    if separator is None:
        content = b"\n".join(b"\t".join(line.split()) for line in content.splitlines())
    keys = [str(column) for column in range(len(names))]
    try:
        table = csv.read_csv(
            io.BytesIO(content),
            csv.ReadOptions(column_names=keys, skip_rows=skip, use_threads=False),
            csv.ParseOptions(delimiter=separator or "\t", ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise malformed(file, ascii(str(error))[1:-1].replace("Row #", "line ")[:200]) from error
    return select_cells(file, table.to_pandas(types_mapper=pd.ArrowDtype).set_axis(names, axis=1), keep, 1 + skip)


def select_cells(file: File, cells: pd.DataFrame, keep: Sequence[str], line: int) -> pd.DataFrame:
    """The columns `keep` of the rows that are not empty. The first row stands on `line`."""
    cells.index = pd.MultiIndex.from_product([[str(file.path)], range(line, line + len(cells))], names=PLACE)
    cells = cells.iloc[:, [column_position(cells.columns, name, file.path) for name in keep]][(cells != "").any(axis=1)]
    if cells.empty:
        raise malformed(file, "it has no rows of data")
    return cells.set_axis(keep, axis=1)


def to_numbers(cells: pd.Series) -> np.ndarray:
    """A column of `read_cells` as float64, with NaN where it is marked as missing."""
    missing, numbers = is_missing(cells), np.array(pd.to_numeric(cells.astype(object), errors="coerce"), float)
    refuse_where(cells, ~np.isfinite(numbers) & ~missing, "is not a finite number")
    refuse_where(cells, missing & missing.all(), "starts a column that has no values")
    return numbers


def refuse_where(cells: pd.Series, bad: np.ndarray, complaint: str) -> None:
    """Raise for the first bad cell of a column, if there is one."""
    if bad.any():
        raise InputError(f"{quote_cell(cells, bad)} {complaint}. Use the file whole, as its publisher ships it.")
