"""How numbers and dates are written: what the user says, what a table shows, and what training found."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from fsreg.tables.cells import TEXT, matches, text_array

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day_first", "month_first", "year_first"]

NUMBER: dict[DecimalMark, str] = {
    "point": r"[+-]?((\d+|[1-9]\d{0,2}([, '’]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)([eE][+-]?\d+)?",
    "comma": r"[+-]?((\d+|[1-9]\d{0,2}([. '’]\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?",
}
_SAMPLED_CELLS = 50_000


@dataclass(frozen=True)
class ParseOptions:
    """How to read the cells of a table that could mean two things.

    Attributes:
        decimal: The user's word on whether numbers have a decimal `point` or a decimal `comma`. It always wins.
        date_order: The user's word on whether `01/02/03` is `day_first`, `month_first` or `year_first`. It always wins.
        shown_decimal: The decimal mark that the table's numbers agree on, for columns that do not show their own.
    """

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    shown_decimal: DecimalMark | None = None

    def settled_by(self, frame: pd.DataFrame) -> Self:
        """With the decimal mark that this table shows."""
        if self.decimal:
            return self
        sample = frame.iloc[:: frame.size // _SAMPLED_CELLS + 1]
        worded = [position for position, dtype in enumerate(frame.dtypes) if dtype.kind in "OU"]
        cells = sample.iloc[:, worded].to_numpy(object).ravel()
        text = text_array(pd.Series([cell for cell in cells if isinstance(cell, str)], dtype=TEXT))
        point, comma = (matches(text, rf"[<>\p{{Sc}} ]*{number}( ?[%\p{{Sc}}]| \pL\S*)?") for number in NUMBER.values())
        shows_point, shows_comma = (point & ~comma).any(), (comma & ~point).any()
        if shows_point == shows_comma:
            return self
        return replace(self, shown_decimal="point" if shows_point else "comma")


@dataclass(frozen=True)
class ColumnFormat:
    """How one column was written. A model stores it, so that later tables are read as its training table was.

    Attributes:
        decimal: The decimal mark, if the table showed one.
        unit: What stood beside each number, such as `kg`, `%` or `$`; `duration` for lengths of time, read as seconds.
        date_order: The order of day, month and year, if the dates showed one.
        first_year: The first of the hundred years that a year of two digits can mean.
    """

    decimal: DecimalMark | None = None
    unit: str = ""
    date_order: DateOrder | None = None
    first_year: int | None = None


@dataclass
class Values:
    """A column of numbers or dates.

    Attributes:
        values: Each cell's number, or its date in days since 1970. NaN where it has none.
        censoring: -1 for a cell such as `<0.05`, 1 for one such as `>10`, else 0. `values` holds the limit.
        format: How the column was written.
    """

    values: np.ndarray
    censoring: np.ndarray
    format: ColumnFormat
