"""What a column holds, and its values. A cell that cannot be read as the rest of its column is refused."""

from typing import Literal

import numpy as np
import pandas as pd

from fsreg.errors import InputError
from fsreg.tables.cells import is_missing, matches, plain_floats, text_array
from fsreg.tables.dates import are_dates, parse_dates
from fsreg.tables.formats import ColumnFormat, ParseOptions, Values
from fsreg.tables.names import quote_cell
from fsreg.tables.numbers import DURATION, PLAIN, parse_numbers, split_amounts

FEW_TEXTS = 20
"""A column with no more different texts than this may well hold categories, whatever they look like."""

_MOST_UNITS = 8  # with more endings than this, texts that start with a number are names or addresses
_MEASURE = r".*\d ?([pnμumcdkM]?([gmlLs]|mol|Hz|Pa|V|W)|[pnμum]M|[kMGT]B|lbs?|oz|ft|in|%|°.)(/.*)?|.*\p{Sc}.*"
_ROUGH_NUMBER = (
    r"[~≈] ?-?[\d.,]+.*|-?[\d.,]+ ?(±|\+/-|[x×*] ?10\^|\^|' ?\d|\(\d).*|(\d+ ?[a-z]{1,6} ){1,2}\d+ ?[a-z]{1,6}"
)


def infer_kind(cells: pd.Series) -> Literal["number", "date", "category"]:
    """What at least half of the filled cells hold, so that a typing error is reported and makes no category."""
    if cells.dtype.kind in "iufbmM":
        return "date" if cells.dtype.kind == "M" else "number"
    if plain_floats(cells) is not None:
        return "number"
    filled = np.flatnonzero(~is_missing(cells))
    sample = cells.iloc[filled[:: len(filled) // 1000 + 1]]
    text = text_array(sample)
    if 2 * matches(text, PLAIN).sum() >= len(sample):
        return "number"
    parts = split_amounts(sample)
    if 2 * (are_dates(sample) & (parts["unit"] != DURATION)).sum() >= len(sample):
        return "date"
    amounts, rough = ((parts["number"] != "") | parts["value"].notna()).to_numpy(bool), matches(text, _ROUGH_NUMBER)
    units, texts = parts["unit"][amounts & ~rough].nunique(), len(text.unique())
    if units > _MOST_UNITS:
        return "category"
    # Of mixed endings, those of `10A` and `10B`, or of `1 Poor` and `2 Fair`, are no units.
    measures = matches(text, _MEASURE) | (parts["unit"] == DURATION) | (matches(text, r".*\d \pL.*") & (texts > units))
    if amounts.mean() > 0.9 and (units == 1 or measures.mean() > 0.5):
        return "number"
    numbers = len(text.filter(amounts | rough).unique())
    return "number" if 2 * numbers > max(FEW_TEXTS, texts) and (units == 1 or texts > FEW_TEXTS) else "category"


def read_column(
    column: pd.Series, kind: str, options: ParseOptions, trained: ColumnFormat | None = None, *, remedy: str = ""
) -> Values:
    """A column of the kind `number` or `date`, NaN where missing. Any other cell is refused.

    Args:
        trained: How the column was written in training, unless this is the training table.
        remedy: Ends the message of a refusal.
    """
    read = (parse_dates if kind == "date" else parse_numbers)(column, options, trained)
    if (unreadable := ~np.isfinite(read.values)).any():
        unreadable[unreadable] = ~is_missing(column[unreadable])
    if unreadable.any():
        wanted = "a date like 2024-01-31" if kind == "date" else "a finite number like -1234.5"
        if kind == "date" and options.date_order:
            wanted = f"a date in the order `{options.date_order}`, which the option `date_order` sets"
        elif kind != "date" and options.decimal:
            wanted = f"a finite number with a decimal {options.decimal}, which the option `decimal` sets"
        raise InputError(f"{quote_cell(column, unreadable)} is not {wanted}. Correct or empty the cell{remedy}.")
    return read


def read_values(column: pd.Series, kind: str, options: ParseOptions, trained: ColumnFormat | None = None) -> np.ndarray:
    """The values of `read_column`, where a limit such as `<0.05` cannot stand in for one."""
    return exact_values(column, read_column(column, kind, options, trained))


def exact_values(column: pd.Series, read: Values) -> np.ndarray:
    if read.censoring.any():
        raise InputError(f"{quote_cell(column, read.censoring != 0)} is a limit. Give a value, or empty the cell.")
    return read.values
