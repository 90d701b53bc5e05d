"""Cells to numbers and dates. A spelling with two readings is refused unless an option or other cells settle it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import is_bool_dtype, is_numeric_dtype
from pandas.tseries.api import guess_datetime_format

from fsreg.errors import InputError
from fsreg.tables.names import quote_cell

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day_first", "month_first"]

TEXT = pd.StringDtype("pyarrow")
MISSING = r"(?i)|na|n/a|n\.a\.|nan|nat|null|none|missing|\?|\.|-+|–|—|#n/a|#[a-z/0]+[!?]"
NUMBER = {
    name: rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    for name, mark, group in [("point", ".", ","), ("comma", ",", ".")]
}
YEAR_FIRST = r"^(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})"
YEAR_LAST = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})"
SHORT_YEAR = r"^(\d{1,2}[-/.]\d{1,2}[-/.])"
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
NAMED_MONTH = rf"(?i)([a-z]+,? )?(\d{{1,2}}[a-z.]*[ -]?{MONTH}[ ,-]*\d\d|{MONTH}[ -](\d{{1,2}}[a-z]*,? )?\d{{4}}).*"


@dataclass(frozen=True)
class Spelling:
    """How to read the cells that could mean two things.

    Attributes:
        decimal: Whether `1,234` and `1.234` have a decimal `point` or a decimal `comma`.
        date_order: Whether `01/02/2024` is `day_first` or `month_first`.
    """

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None

    def settled_by(self, frame: pd.DataFrame) -> Self:
        """Take an open decimal mark from the table's other numbers, if they agree on one."""
        texts = [as_text(column.head(1000)) for _, column in frame.items() if not _holds_numbers(column)]
        if self.decimal or not texts:
            return self
        point, comma = (_matches(pd.concat(texts, ignore_index=True), NUMBER[mark]) for mark in NUMBER)
        if (point & ~comma).any() == (comma & ~point).any():
            return self
        return replace(self, decimal="point" if (point & ~comma).any() else "comma")


def as_text(column: pd.Series) -> pd.Series:
    """Cells as trimmed text in one Unicode form, empty where absent. The number 7.0 becomes `7`."""
    if _holds_numbers(column):
        cells = pa.array(column, from_pandas=True).cast(pa.string())
    else:
        cells = pa.array(column.astype(TEXT))
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.utf8_normalize(cells, "NFKC")
    cells = pc.utf8_trim(cells.fill_null(""), " \t\r\n\0")
    return pd.Series(pd.array(cells, dtype=TEXT), index=column.index, name=column.name)


def is_missing(column: pd.Series) -> np.ndarray:
    """Which cells are empty, or hold a mark such as `NA`, `?` or `#DIV/0!` in place of a number or date."""
    if _holds_numbers(column):
        return np.isnan(column.to_numpy(float, na_value=np.nan))
    return _matches(as_text(column), MISSING)


def parse_numbers(column: pd.Series, spelling: Spelling) -> np.ndarray:
    """Each cell's number, NaN where there is none. A column has one decimal mark: the one that fits most cells."""
    if _holds_numbers(column):
        return column.to_numpy(float, na_value=np.nan)
    text = as_text(column).str.replace("−", "-", regex=False)
    if spelling.decimal == "point":
        with suppress(pa.ArrowInvalid):  # plain numbers need no pattern matching, which is ten times slower
            return np.asarray(pa.array(text).cast(pa.float64()))
    fits = {mark: _matches(text, pattern) for mark, pattern in NUMBER.items()}
    mark = max(fits, key=lambda mark: fits[mark].sum())
    if (fits["point"] == fits["comma"]).all():
        # A lone point is taken as decimal, except with semicolons, which go with the decimal comma.
        doubtful = fits[mark] & _matches(text, ".*[.,].*" if column.attrs.get("separator") == ";" else ".*,.*")
        if doubtful.any() and spelling.decimal is None:
            raise InputError(
                f"{quote_cell(column, doubtful)} has either decimals or thousands. "
                "Set the option `decimal` to `point` or `comma`, whichever marks the decimals."
            )
        mark = spelling.decimal or "point"
    text = text.where(fits[mark], "nan")
    for group in {"point": ", '’", "comma": ". '’"}[mark]:
        text = text.str.replace(group, "", regex=False)
    digits = text.str.replace(",", ".", regex=False) if mark == "comma" else text
    return np.asarray(pa.array(digits).cast(pa.float64()))


def parse_dates(column: pd.Series, spelling: Spelling) -> np.ndarray:
    """Each cell's time in days since 1970, NaN where there is none. Times without a zone count as UTC."""
    codes, distinct = as_text(column).factorize()
    text = pd.Series(distinct).str.replace(r"^(\d{1,2}:\d\d)", r"1970-01-01 \1", regex=True)
    text = text.str.replace(r"^(\d{4}-\d\d)$", r"\1-01", regex=True)
    for century, years in [("19", r"[7-9]\d"), ("20", r"[0-6]\d")]:
        text = text.str.replace(rf"{SHORT_YEAR}({years})( |$)", rf"\1#{century}\2\3", regex=True)
    text = text.str.replace("#", "", regex=False).str.replace(YEAR_FIRST, r"\1-\2-\3", regex=True)
    if not _matches(text, f"{YEAR_LAST}.*").any():
        return _days(text)[codes]
    day_first = _days(text.str.replace(YEAR_LAST, r"\3-\2-\1", regex=True))[codes]
    month_first = _days(text.str.replace(YEAR_LAST, r"\3-\1-\2", regex=True))[codes]
    lead = np.isfinite(day_first).sum() - np.isfinite(month_first).sum()
    if lead:
        return day_first if lead > 0 else month_first
    doubtful = np.abs(day_first - month_first) > 0
    if doubtful.any() and spelling.date_order is None:
        raise InputError(
            f"{quote_cell(column, doubtful)} could start with the day or the month. "
            "Set the option `date_order` to `day_first` or `month_first`."
        )
    return month_first if spelling.date_order == "month_first" else day_first


def read_values(column: pd.Series, kind: str, spelling: Spelling, *, remedy: str = "") -> np.ndarray:
    """A column of the kind `number` or `date` as floats, NaN where missing. Any other cell is refused."""
    values = (parse_dates if kind == "date" else parse_numbers)(column, spelling)
    unreadable = ~np.isfinite(values)
    unreadable[unreadable] = ~is_missing(column[unreadable])
    if unreadable.any():
        wanted = "a date like 2024-01-31" if kind == "date" else "a finite number like -1234.5"
        raise InputError(f"{quote_cell(column, unreadable)} is not {wanted}. Correct or empty the cell{remedy}.")
    return values


def _days(text: pd.Series) -> np.ndarray:
    """Read year-first dates and those with a named month, by the quickest format that fits each."""
    days = np.full(len(text), np.nan)

    def read(cells: np.ndarray, layout: str | None) -> None:
        times = pd.to_datetime(text[cells], format=layout, utc=True, errors="coerce").dt.as_unit("us")
        days[cells] = (times - pd.Timestamp(0, tz="UTC").as_unit("us")) / pd.Timedelta(days=1)

    read(_matches(text, f"{YEAR_FIRST}.*"), "ISO8601")
    left = _matches(text, NAMED_MONTH) | _matches(text, r"(?i)^\d{4}-(0?\d|1[0-2])-.*( [ap]m|utc)")
    if left.any():
        read(left, guess_datetime_format(text[left].iloc[0]) or "mixed")
        read(left & np.isnan(days), "mixed")
    return days


def _holds_numbers(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def _matches(text: pd.Series, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(pa.array(text), f"^(?:{pattern})$"), dtype=bool)
