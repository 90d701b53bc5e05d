"""Cells to dates, in days since 1970. Times without a zone count as UTC."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from fsreg.errors import InputError
from fsreg.tables.cells import as_text, matches
from fsreg.tables.formats import ColumnFormat, DateOrder, ParseOptions, Values
from fsreg.tables.names import quote_cell

_YEAR_FIRST = r"^(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})"
_NUMERIC = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d\d)\b"
_ORDERS: dict[DateOrder, str] = {"day_first": r"\3-\2-\1", "month_first": r"\3-\1-\2", "year_first": r"\1-\2-\3"}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = rf"(?:[a-z]+,? )?(?:\d{{1,2}}[a-z.]*[ -]?{_MONTH}[ ,-]*|{_MONTH}[ -]\d{{1,2}}[a-z]*,? )"
_NAMED_MONTH = rf"(?i)(?:{_DAY_AND_MONTH}\d\d|{_MONTH}[ -]\d{{4}}).*"
_SHORT_YEAR = rf"(?i)^(?P<before>|{_DAY_AND_MONTH})(?P<year>\d\d)(?P<after>-\d\d?-\d.*| \d\d?:.*|)$"
_LATEST_SHORT_YEAR = 2049


def parse_dates(column: pd.Series, options: ParseOptions, trained: ColumnFormat | None = None) -> Values:
    """Each cell's date, NaN where there is none. A column has one order of day, month and year."""
    known = trained or ColumnFormat()
    if column.dtype.kind == "M":
        days, order = _since_1970(pa.array(column).to_numpy(zero_copy_only=False)), None
    else:
        days, order = _parse_text(column, options.date_order, known)
    first_year = known.first_year
    if first_year is None and np.isfinite(days).any():
        first_year = round(1970 + (np.nanmin(days) + np.nanmax(days)) / 2 / 365.2425) - 50
    return Values(days, np.zeros(len(days), np.int8), ColumnFormat(date_order=order, first_year=first_year))


def are_dates(column: pd.Series) -> np.ndarray:
    """Which cells are dates, in any order of day, month and year."""
    text = _tidied(as_text(column))
    return np.any([np.isfinite(_days(_reordered(text, order), 2000)) for order in _orders(text)], axis=0)


def _parse_text(column: pd.Series, given: DateOrder | None, known: ColumnFormat) -> tuple[np.ndarray, DateOrder | None]:
    codes, distinct = as_text(column).factorize()
    text = _tidied(pd.Series(distinct))
    order = given or _date_order(column, text, codes, known)
    text = _reordered(text, order)
    first_year = known.first_year or _first_year(column, _short_years(text)[codes])
    return _days(text, first_year)[codes], order


def _date_order(column: pd.Series, text: pd.Series, codes: np.ndarray, known: ColumnFormat) -> DateOrder | None:
    """The order of training, or else the one that makes dates of the most cells. A doubt that is left is refused."""
    if (orders := _orders(text)) == [None]:
        return known.date_order
    readings = {order: _days(_reordered(text, order), known.first_year or 1950)[codes] for order in orders}
    counts = {order: np.isfinite(days).sum() for order, days in readings.items()}
    best = [order for order in orders if counts[order] == max(counts.values())]
    if known.date_order in best:
        return known.date_order
    spans = {order: np.ptp(days[np.isfinite(days)]) for order, days in readings.items() if counts[order]}
    # Nearly any 24/01/31 could start with its year. That is a rival only if it puts the dates far closer together.
    if "year_first" in best[1:] and 5 * spans.get("year_first", 0) >= spans.get(best[0], 0):
        best.remove("year_first")
    rivals = [readings[order] for order in [*best[1:], known.date_order] if order in readings]
    doubtful = np.any([np.abs(days - readings[best[0]]) > 0 for days in rivals], axis=0)
    if doubtful.any():
        year = "year_first" in best
        raise InputError(
            f"{quote_cell(column, doubtful)} could start with the day or the month{' or the year' * year}. "
            f"Set the option `date_order` to `day_first` or `month_first`{' or `year_first`' * year}."
        )
    return best[0] if len(best) == 1 else None


def _orders(text: pd.Series) -> list[DateOrder | None]:
    """The orders that are worth a try."""
    if not matches(text, f"{_NUMERIC}.*").any():
        return [None]
    return [*_ORDERS] if matches(text, r"\d\d[-/.]\d\d?[-/.]\d\d( .*)?").any() else ["day_first", "month_first"]


def _tidied(text: pd.Series) -> pd.Series:
    """With a day for each time and month, and dashes after a leading year."""
    text = text.str.replace(r"^(\d{1,2}:\d\d)", r"1970-01-01 \1", regex=True)
    text = text.str.replace(r"^(\d\d)/((?:19|20)\d\d)$", r"\2-\1", regex=True)
    return text.str.replace(r"^(\d{4}-\d\d)$", r"\1-01", regex=True).str.replace(_YEAR_FIRST, r"\1-\2-\3", regex=True)


def _reordered(text: pd.Series, order: DateOrder | None) -> pd.Series:
    return text.str.replace(_NUMERIC, _ORDERS[order or "day_first"], regex=True)


def _short_years(text: pd.Series) -> np.ndarray:
    """Each date's year if it has two digits, else NaN."""
    short, years = matches(text, _SHORT_YEAR), np.full(len(text), np.nan)
    years[short] = text[short].str.extract(_SHORT_YEAR)["year"].astype(float)
    return years


def _first_year(column: pd.Series, short_years: np.ndarray) -> int:
    """Where the century turns: in the one long gap among the years, so that the dates stay together."""
    years = np.unique(short_years[np.isfinite(short_years)]).astype(int)
    if not len(years):
        return 1950
    gaps = np.diff(years, append=years[0] + 100)
    if gaps.max() < max(10, 1.25 * np.sort(gaps)[:-1].max(initial=0)):
        raise InputError(
            f"{quote_cell(column, np.isfinite(short_years))} has no century, and the other dates do not show it. "
            "Write the years with four digits."
        )
    latest = _LATEST_SHORT_YEAR - (_LATEST_SHORT_YEAR - years[gaps.argmax()]) % 100
    return int(latest) - 99


def _days(text: pd.Series, first_year: int) -> np.ndarray:
    """Read year-first dates and those with a named month, by the quickest format that fits each."""
    days = np.full(len(text), np.nan)
    if (short := matches(text, _SHORT_YEAR)).any():
        parts, text = text[short].str.extract(_SHORT_YEAR), text.copy()
        years = first_year + (parts["year"].astype(int) - first_year) % 100
        text[short] = parts["before"] + years.astype(str) + parts["after"]

    def read(cells: np.ndarray, layout: str) -> None:
        times = pd.to_datetime(text[cells], format=layout, utc=True, errors="coerce")
        days[cells] = _since_1970(times.dt.tz_localize(None).to_numpy())

    read(matches(text, f"{_YEAR_FIRST}.*"), "ISO8601")
    left = matches(text, _NAMED_MONTH) | matches(text, r"(?i)^\d{4}-(0?\d|1[0-2])-.*( ?[ap]m|utc)")
    if left.any():
        read(left, guess_datetime_format(text[left].iloc[0]) or "mixed")
        read(left & np.isnan(days), "mixed")
    return days


def _since_1970(times: np.ndarray) -> np.ndarray:
    return (times.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
