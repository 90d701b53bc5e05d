"""How columns are found by name, and how a message points to a cell."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fsreg.errors import InputError

PLACE = ["source file", "source line"]
"""The index levels of a table that was read from files."""
UNNAMED = "Unnamed: "
"""Starts the name of a column whose header cell is empty, as it does in pandas."""


def name_key(name: object) -> str:
    """What is left of a column's name without letter case, spaces and underscores."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", str(name))).casefold()


def listing(names: Iterable[object], limit: int = 12) -> str:
    quoted = [repr(str(name)[:40]) for name in names]
    return ", ".join(quoted[:limit]) + (f" and {len(quoted) - limit:,} more" if len(quoted) > limit else "")


def matching_columns(frame: pd.DataFrame, name: str) -> list:
    """The column of exactly this name or, failing that, those that differ by case, spaces or underscores."""
    return [frame.columns[position] for position in _matches(frame.columns, name)]


def column_position(header: pd.Index, name: str, table: object) -> int:
    """Where the one column that matches `name` stands in the header of `table`."""
    matches = _matches(header, name)
    if not matches:
        raise InputError(
            f"{table} has no column {name!r}. Its header row names {listing(header)}. "
            "Add the column or correct the name."
        )
    if len(matches) > 1:
        raise InputError(f"{table} has several columns that match {name!r}: {listing(header[matches])}. Rename one.")
    return matches[0]


def find_column(frame: pd.DataFrame, name: str) -> pd.Series:
    return frame.iloc[:, column_position(frame.columns, name, source(frame))]


def _matches(header: pd.Index, name: str) -> list[int]:
    if name in header:
        return header.get_indexer_for([name]).tolist()
    keys = [name_key(column) for column in header]
    # On the command line, `--data.ignore [Na+]` is a list that holds `Na+`.
    wanted = name_key(name) if name_key(name) in keys else name_key(f"[{name}]")
    return [position for position, key in enumerate(keys) if key == wanted]


def source(frame: pd.DataFrame) -> str:
    return frame.attrs.get("source", "The table")


def locate(column: pd.Series, flagged: np.ndarray | pd.Series) -> str:
    """The first flagged cell, as in `cells.csv, line 7, column 'mass'`."""
    return f"{name_row(column.index, int(np.argmax(flagged)), 'Row')}, column {column.name!r}"


def name_row(index: pd.Index, position: int, word: str = "row") -> str:
    """As in `cells.csv, line 7`, or `row 5` in a data frame."""
    label = index[position]
    return f"{label[0]}, line {label[1]}" if index.names == PLACE else f"{word} {label}"


def quote_cell(column: pd.Series, flagged: np.ndarray | pd.Series) -> str:
    """The first flagged cell and what it holds."""
    return f"{locate(column, flagged)}: {listing([column.iloc[int(np.argmax(flagged))]])}"
