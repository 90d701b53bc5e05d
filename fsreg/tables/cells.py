"""A column's cells as text, whatever their type, and which of them are missing."""

from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pd.StringDtype("pyarrow")
MISSING = r"(?i)|na|n/a|n\.a\.|<na>|nan|nat|null|\\n|none|missing|\?|\.|-+|–|—|#n/a|#[a-z/0]+[!?]"


def as_text(column: pd.Series) -> pd.Series:
    """Cells as trimmed text in one Unicode form, empty where absent. The number 7.0 becomes `7`."""
    return pd.Series(pd.array(text_array(column), dtype=TEXT), index=column.index, name=column.name)


def text_array(column: pd.Series) -> pa.Array:
    """The cells of `as_text` as an Arrow array, which spares a wide table the overhead of pandas."""
    if holds_text(column):
        cells = pa.array(column.array, from_pandas=True)
    elif column.dtype.kind in "iufbmM":
        codes, distinct = column.factorize(use_na_sentinel=False)
        whole = column.dtype.kind in "iub"  # with a gap among them, NumPy would make floats of these
        cells = pa.array(map(cell_text, distinct.to_numpy(object if whole else None)), pa.string()).take(codes)
    else:
        cells = pa.array(map(cell_text, column), pa.string())
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring_regex(cells, r"(\d)([⁻⁰¹²³⁴-⁹])", r"\1^\2")  # or 10³ would become 103
        cells = pc.utf8_normalize(cells, "NFKC")
    return pc.utf8_trim(cells.fill_null(""), " \t\r\n\0\u200b\ufeff")


def cell_text(cell: object) -> str:
    """One spelling for each value, whichever type holds it."""
    if isinstance(cell, str):
        return cell
    if cell is np.ma.masked or pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating | Decimal) and float(cell).is_integer():
        return str(int(cell))
    if isinstance(cell, pd.Period):
        cell = cell.start_time
    if isinstance(cell, datetime | np.datetime64):
        return str(pd.Timestamp(cell)).removesuffix(" 00:00:00")
    return str(pd.Timedelta(cell) if isinstance(cell, timedelta | np.timedelta64) else cell)


def holds_text(column: pd.Series) -> bool:
    """Whether the column's type is text. One of Python objects may hold anything."""
    return isinstance(column.dtype, pd.StringDtype) or column.dtype.kind == "U"


def is_missing(column: pd.Series) -> np.ndarray:
    """Which cells are empty, or hold a mark such as `NA`, `?` or `#DIV/0!` in place of a number or date."""
    if column.dtype.kind in "iufb":
        return np.isnan(column.to_numpy(float, na_value=np.nan))
    return column.isna().to_numpy() if column.dtype.kind in "mM" else matches(text_array(column), MISSING)


def plain_floats(column: pd.Series) -> np.ndarray | None:
    """The numbers of a text column in which every cell is one as programs write it. It is the common, quick case."""
    try:
        return np.asarray(pa.array(column.array, from_pandas=True).cast(pa.float64())) if holds_text(column) else None
    except pa.ArrowInvalid:
        return None


def matches(text: pa.Array | pd.Series, pattern: str) -> np.ndarray:
    """Which texts match a regular expression from end to end."""
    cells = pa.array(text.array) if isinstance(text, pd.Series) else text
    return np.array(pc.match_substring_regex(cells, f"^(?:{pattern})$"), dtype=bool)
