"""Cells to numbers: with either decimal mark, a unit, a currency or a detection limit, durations and truth values."""

import re
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsreg.errors import InputError
from fsreg.tables.cells import MISSING, TEXT, holds_text, is_missing, matches, plain_floats, text_array
from fsreg.tables.formats import NUMBER, ColumnFormat, DecimalMark, ParseOptions, Values
from fsreg.tables.names import quote_cell

DURATION = "duration"
PLAIN = "|".join(NUMBER.values())

_CURRENCY = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|Rs\.?|kr\.?"
_UNIT = r"""["']|/?(?:(?:m|ft|in|s)[23]|[\pL%‰°\p{Sc}])(?:(?:m|ft|in|s)[23]|[\pL%°\p{Sc}/·*.]|\^-?\d|-[123])*"""
_AMOUNT = (
    rf"^(?P<limit>[<>≤≥]?)=? ?(?P<open>\(?)(?P<sign>[+-]?) ?(?P<currency>{_CURRENCY})? ?"
    rf"(?P<number>[+-]?(?:[\d.,][\d.,'’ ]*)?\d(?:[eE][+-]?\d+)?)(?P<minus>-?)"
    rf"(?P<unit> ?(?:{_UNIT})| [\pL°%(].{{0,24}}?)?(?P<close>\)?)$"
)
_SECONDS = {
    name: seconds
    for names, seconds in [
        (f"{DURATION} s sec second", 1.0),
        ("ms", 0.001),
        ("m min minute", 60.0),
        ("h hr hour", 3600.0),
        ("d day", 86400.0),
        ("wk week", 604800.0),
    ]
    for name in names.split()
}
_CLOCK = r"(?:(-?\d+) days?,? )?([+-]?)(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?"
_SPAN = r"(\d+(?:\.\d+)?) ?(d|h|ms|m|s)(?:ays?|ours?|rs?|inutes?|ins?|econds?|ecs?)?"
_DURATIONS = rf"{_CLOCK}|(?i:({_SPAN},? ?){{2,}})|P(\d+D|(\d+D)?T(\d+(\.\d+)?[HMS])+)"


def parse_numbers(column: pd.Series, options: ParseOptions, trained: ColumnFormat | None = None) -> Values:
    """Each cell's number, NaN where there is none. A column has one decimal mark and one unit."""
    known = trained.decimal if trained else None
    mark = options.decimal or options.shown_decimal or known
    censoring, units = np.zeros(len(column), np.int8), np.array([""])
    if column.dtype.kind in "iufb":
        values = column.to_numpy(float, na_value=np.nan)
    elif column.dtype.kind == "m":
        values = pa.array(column).to_numpy(zero_copy_only=False) / np.timedelta64(1, "s")
        units = np.array([DURATION])
    elif (plain := _plain_numbers(column, mark, known)) is not None:
        values, mark = plain, "point" if (np.modf(plain)[0] != 0)[np.isfinite(plain)].any() else mark
    else:
        parts = split_amounts(column)
        if not mark and parts["unit"].isin(["$", "£", "¥"]).any():  # in $1,200 the comma marks thousands
            known = "point"
        mark = options.decimal or _decimal_mark(column, parts["number"], options.shown_decimal, known)
        values = parts["value"].fillna(_to_floats(parts["number"], mark or "point") * parts["sign"]).to_numpy()
        censoring, units = parts["censoring"].to_numpy(np.int8), parts["unit"].to_numpy(object)
    values, unit = _in_one_unit(column, values, units, trained)
    return Values(values, censoring, ColumnFormat(mark, unit))


def split_amounts(column: pd.Series) -> pd.DataFrame:
    """Each cell's `number` as text, with its `sign`, `unit` and `censoring`; or its `value`, if that needs no mark."""
    text = pc.replace_substring(text_array(column), "−", "-")
    parts, values = _written_amounts(text), np.full(len(text), np.nan)
    durations = matches(text, _DURATIONS)
    values[durations] = [_seconds(cell) for cell in text.filter(durations).to_pylist()]
    parts["unit"][durations] = DURATION
    if (short := matches(text, r"\d+:\d\d")).any() and matches(text, r"\d+:\d\d:\d\d").any():
        raise InputError(f"{quote_cell(column, short)} could end in minutes or seconds. Write each cell as h:mm:ss.")
    if matches(text, rf"(?i:true|false)|[01](\.0)?|{MISSING}").all():
        values[matches(text, "(?i)true")], values[matches(text, "(?i)false")] = 1, 0
    if not holds_text(column):  # a spreadsheet's numbers, among its words, have no decimal mark to doubt
        typed = np.flatnonzero(
            [isinstance(cell, Real | Decimal) and type(cell) is not np.timedelta64 for cell in column]
        )
        values[typed], parts["number"][typed] = column.iloc[typed].astype(object).astype(float), ""
    return pd.DataFrame(parts | {"number": pd.array(parts["number"], TEXT), "value": values})


def _written_amounts(text: pa.Array) -> dict[str, np.ndarray]:
    """Take texts such as `<0.5 mg` and `($1,200)` apart. The `number` of any other text is empty."""
    number, unit = np.array(text, object), np.full(len(text), "", object)
    sign, censoring = np.ones(len(text)), np.zeros(len(text))
    worded = np.flatnonzero(~matches(text, PLAIN))
    found = pc.extract_regex(text.take(worded), _AMOUNT)
    amounts, found = worded[np.array(found.is_valid(), bool)], found.drop_null()
    part = {field.name: np.array(found.field(field.name), object) for field in found.type}
    opened = part["open"] != ""
    number[worded] = ""
    number[amounts] = np.where(opened & (part["close"] == ""), "", part["number"])
    sign[amounts] = np.where(opened | (part["sign"] == "-") | (part["minus"] == "-"), -1, 1)
    censoring[amounts] = 1 * np.isin(part["limit"], [">", "≥"]) - np.isin(part["limit"], ["<", "≤"])
    names = part["currency"] + part["unit"] + np.where(opened, "", part["close"])  # W/(m·K) closes its own bracket
    unit[amounts] = [re.sub(r"^([a-z]{2,})s$", r"\1", name.strip()) for name in names]  # 1 day, 2 days
    return {"number": number, "sign": sign, "unit": unit, "censoring": censoring}


def _plain_numbers(column: pd.Series, mark: DecimalMark | None, known: DecimalMark | None) -> np.ndarray | None:
    """Numbers as programs write them, if a point is surely decimal. This is ten times faster than matching patterns."""
    if holds_text(column) and "comma" not in (mark, known) and (mark or column.attrs.get("separator") != ";"):
        values = plain_floats(column)
        return plain_floats(column.mask(is_missing(column))) if values is None else values
    return None


def _decimal_mark(
    column: pd.Series, numbers: pd.Series, shown: DecimalMark | None, known: DecimalMark | None
) -> DecimalMark | None:
    """The mark that the column shows, or else its table, or else training. A doubt that is left is refused."""
    point, comma = (matches(numbers, pattern) for pattern in NUMBER.values())
    proofs: dict[DecimalMark, int] = {"point": (point & ~comma).sum(), "comma": (comma & ~point).sum()}
    shown = max(proofs, key=proofs.__getitem__) if any(proofs.values()) else shown
    doubtful = point & comma & matches(numbers, ".*[.,].*")
    if not doubtful.any() or (shown and known in (None, shown)):
        return shown or known
    semicolons = column.attrs.get("separator") == ";"  # they go with the decimal comma
    commas = matches(numbers[doubtful], ".*,.*").any()
    if shown and (proofs[shown] > 1 or (semicolons and shown == "comma")):  # one stray cell does not overrule training
        return shown
    if not shown and known and not (semicolons and commas and known == "point"):
        return known
    if not (shown or semicolons or commas):
        return "point"
    raise InputError(
        f"{quote_cell(column, doubtful)} has either decimals or thousands. "
        "Set the option `decimal` to `point` or `comma`, whichever marks the decimals."
    )


def _to_floats(numbers: pd.Series, mark: DecimalMark) -> np.ndarray:
    digits = pc.if_else(matches(numbers, NUMBER[mark]), pa.array(numbers), None)
    for group in {"point": ", '’", "comma": ". '’"}[mark]:
        digits = pc.replace_substring(digits, group, "")
    return np.asarray(pc.replace_substring(digits, ",", ".").cast(pa.float64()))


def _seconds(duration: str) -> float:
    if not (clock := re.fullmatch(_CLOCK, duration)):
        return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_SPAN, duration.lower()))
    days, sign, hours, minutes, seconds, fraction = clock.groups("")
    if fraction and not seconds:  # a stopwatch's 1:23.4
        hours, minutes, seconds = "0", hours, minutes
    time = 3600 * float(hours) + 60 * float(minutes) + float(f"0{seconds}{fraction}".replace(",", "."))
    return 86400 * float(days or 0) + (-time if sign == "-" else time)


def _in_one_unit(
    column: pd.Series, values: np.ndarray, units: np.ndarray, trained: ColumnFormat | None
) -> tuple[np.ndarray, str]:
    """The values in the unit of training, or else in their own. Only units of time are converted.

    Args:
        units: Each cell's, or one for all.
    """
    codes, names = pd.factorize(units)
    codes = np.broadcast_to(codes, values.shape)
    counted = np.isfinite(values) & ((values != 0) | (units != ""))  # zero needs no unit
    counts = np.bincount(codes[counted], minlength=len(names))
    used = [str(names[code]) for code in np.argsort(-counts, kind="stable") if counts[code]]
    unit = trained.unit if trained else used[0] if used else ""
    if not trained and len(used) > 1 and set(used) <= set(_SECONDS):
        unit = DURATION
    if unit in _SECONDS and unit != "m" and set(used) <= set(_SECONDS):  # on its own, `m` is a metre
        factors = np.array([_SECONDS.get(name, 1.0) / _SECONDS[unit] for name in names])
        return values * factors[codes], unit
    if used == [""] and unit == "%" and np.nanmax(np.abs(values)) <= 2:
        raise InputError(f"{quote_cell(column, counted)} could be a fraction or a percentage. Write it with a % sign.")
    if used in ([], [unit]) or (used == [""] and unit != DURATION):
        return values, unit
    usual = "no unit" if not unit else "durations such as 1:30:00" if unit == DURATION else f"the unit {unit!r}"
    raise InputError(
        f"{quote_cell(column, counted & (units != unit))} is in another unit: "
        f"{'the training data' if trained else 'the rest of the column'} has {usual}. Write all cells in one unit."
    )
