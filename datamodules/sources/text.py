"""Strict parsing of the publishers' text tables: what does not fit a format is refused by line, never guessed at."""

import csv
import io
import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from fsreg.datamodules.sources.files import File
from fsreg.errors import InputError
from fsreg.tables.names import column_position

MISSING_MARKS = ("", "?", "na", "n/a", "#n/a", "nan", "null")


def malformed(file: File, cause: str) -> InputError:
    """The error for a file that departs from its publisher's format."""
    return InputError(f"{file.path}: {cause}. Use the file whole, as its publisher ships it.")


def first_line(file: File) -> str:
    """The line that names the columns."""
    try:
        return re.split(rb"[\r\n]", file.content[:65_536], maxsplit=1)[0].decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise malformed(file, "it is not UTF-8 text") from error


def read_header(file: File, separator: str) -> list[str]:
    """The names in line 1."""
    names = next(csv.reader([first_line(file)], delimiter=separator, skipinitialspace=True))
    if len(names) < 2:
        raise malformed(file, f"line 1 should name the columns, separated by {separator!r}")
    return [name.strip() for name in names]


def read_cells(
    file: File, names: Sequence[str], *, separator: str | None, header: bool, keep: Sequence[str] | None = None
) -> pd.DataFrame:
    """The text of the columns `keep` (default: all), indexed by line number, without the empty lines.

    Every line must have one cell for each of `names`. A separator of None stands for runs of white space.
    """
    first_line(file)
    columns = (
        range(len(names)) if keep is None else [column_position(pd.Index(names), name, file.path) for name in keep]
    )
    content = file.content
    if separator is None:
        content = b"\n".join(b"\t".join(line.split()) for line in content.splitlines())
    keys = [str(column) for column in range(len(names))]
    try:
        table = arrow_csv.read_csv(
            io.BytesIO(content),
            arrow_csv.ReadOptions(column_names=keys, skip_rows=int(header), use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator or "\t", ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise malformed(file, ascii(str(error))[1:-1].replace("Row #", "line ")[:200]) from error
    cells = table.to_pandas(types_mapper=pd.ArrowDtype)
    cells.index += 1 + header
    cells = cells.iloc[:, list(columns)][(cells != "").any(axis=1)]
    if cells.empty:
        raise malformed(file, "it has no rows of data")
    return cells.set_axis(list(keep or names), axis=1)


def convert(file: File, cells: pd.Series, parse: Callable[[pd.Index], pd.Index], expected: str) -> np.ndarray:
    """Parse a column of `read_cells`, each distinct text once. Cells marked as missing become NaN or NaT."""
    codes, distinct = pd.factorize(cells)
    texts = pd.Index(distinct.tolist(), dtype=object).str.strip()
    missing = texts.str.lower().isin(MISSING_MARKS)
    if missing.all():
        raise malformed(file, f"the column {cells.name} has no values")
    values = parse(texts.where(~missing))
    refuse_where(file, cells, (values.isna() & ~missing)[codes], f"is not {expected}")
    return values.to_numpy()[codes]


def to_numbers(file: File, cells: pd.Series) -> np.ndarray:
    """A column of `read_cells` as float64, with NaN where it is marked as missing."""

    def finite_numbers(texts: pd.Index) -> pd.Index:
        numbers = pd.to_numeric(texts, errors="coerce").astype(np.float64)
        return numbers.where(np.isfinite(numbers))

    return convert(file, cells, finite_numbers, "a finite number")


def refuse_where(file: File, cells: pd.Series, bad: np.ndarray, complaint: str) -> None:
    """Raise for the first bad cell of a column, if there is one."""
    if bad.any():
        row = bad.argmax()
        raise malformed(file, f"line {cells.index[row]}: {cells.name} {cells.iloc[row][:40]!r} {complaint}")
