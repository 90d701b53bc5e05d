"""Columns of numbers and of dates."""

from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.columns import AS_CATEGORIES, Column, UnusableColumn
from fsreg.inputs.constants import is_constant
from fsreg.tables.formats import ColumnFormat, ParseOptions
from fsreg.tables.leaks import ROW_NUMBER, is_row_number
from fsreg.tables.names import locate, quote_cell
from fsreg.tables.numbers import DURATION
from fsreg.tables.values import read_column

CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}
_FEWEST_TURNS = 1.4  # two in a table whose latest times are held out
SIDES = {-1: "below", 1: "above"}


@dataclass
class NumberColumn(Column):
    """A column of numbers.

    Attributes:
        fill: The median, which stands in for an empty cell beside a flag. None if no cell was empty.
        log_threshold: For numbers that span orders of magnitude, the size above which the scale is logarithmic.
        format: How the training table wrote the column.
        censored: The sides on which cells gave only a limit, each with a flag: -1 for `<0.05`, and 1 for `>10`.
    """

    holds: ClassVar[str] = "number"
    fill: float | None = None
    log_threshold: float | None = None
    format: ColumnFormat = field(default_factory=ColumnFormat)
    censored: list[int] = field(default_factory=list)

    @classmethod
    def fit(cls, cells: pd.Series, training: np.ndarray, options: ParseOptions, *, declared: bool = False) -> Self:
        """From the cells of all rows. A `declared` column is an input even if it seems to number the rows."""
        read = read_column(cells, cls.holds, options, remedy=AS_CATEGORIES)
        values = read.values[training]
        known = values[~np.isnan(values)]
        if not len(known):
            raise UnusableColumn("it is empty in the training rows")
        if is_constant(known) and len(known) == len(values) and not np.ptp(read.censoring[training]):
            raise UnusableColumn("it is constant in the training rows")
        if cls is NumberColumn and not (declared or read.format.unit) and is_row_number(cells.name, read.values):
            raise UnusableColumn(ROW_NUMBER)
        fill = float(np.median(known)) if np.isnan(read.values).any() else None
        column = cls(str(cells.name), fill, None, read.format, [side for side in SIDES if side in read.censoring])
        column._fit_scale(known)
        return column

    def _fit_scale(self, known: np.ndarray) -> None:
        if known.min() >= 0 and len(positive := known[known > 0]) >= 20:
            low, median, high = np.quantile(positive, [0.05, 0.5, 0.95])
            self.log_threshold = float(low) if high > 30 * low and positive.mean() > 1.5 * median else None

    def _derive(self, values: Any, library: ModuleType) -> dict[str, Any]:
        """The features of values without gaps, by name."""
        return {self.name: library.arcsinh(values / self.log_threshold) if self.log_threshold else values}

    @property
    def features(self) -> list[str]:
        flags = ["empty"] * (self.fill is not None) + [f"{SIDES[side]} its limit" for side in self.censored]
        return [*self._derive(np.zeros(0), np), *(f"{self.name} is {flag}" for flag in flags)]

    def describe(self) -> str:
        unit = {"": "", DURATION: " of seconds"}.get(self.format.unit, f" in {self.format.unit}")
        gaps = "" if self.fill is None else "; empty cells are flagged and given the median"
        limits = "".join(f"; cells {SIDES[side]} a limit are flagged and given the limit" for side in self.censored)
        return self.holds + unit + (", on a log scale" if self.log_threshold else "") + gaps + limits

    def encode(self, cells: pd.Series, options: ParseOptions) -> Tensor:
        read = read_column(cells, self.holds, options, self.format)
        if self.fill is None and (empty := np.isnan(read.values)).any():
            raise InputError(
                f"{locate(cells, empty)} has no value, and the model was trained without gaps in this column. "
                "Fill the cell or delete the row."
            )
        if read.censoring.any() and (new := ~np.isin(read.censoring, [0, *self.censored])).any():
            raise InputError(f"{quote_cell(cells, new)} is a limit, and training had none like it. Give a value.")
        return torch.from_numpy(self.expand(read.values, read.censoring, np))

    def expand(self, values: Any, censoring: Any, library: ModuleType) -> Any:
        """The features `(..., features)` of values that are NaN where empty.

        Args:
            library: torch for gradients, or else NumPy, on whose last digits the fingerprints of stored runs depend.
        """
        empty = library.isnan(values)
        derived = self._derive(library.where(empty, self.fill or 0.0, values), library)
        flags = [empty] * (self.fill is not None) + [censoring == side for side in self.censored]
        return library.stack([*derived.values(), *flags], -1)


@dataclass
class DateColumn(NumberColumn):
    """A column of dates or times, as days since 1970.

    Attributes:
        cycles: The calendar cycles in which a date's phase is a feature too.
    """

    holds: ClassVar[str] = "date"
    cycles: list[str] = field(default_factory=list)

    def _fit_scale(self, known: np.ndarray) -> None:
        step = np.diff(np.unique(known)).min(initial=np.inf)
        self.cycles = [cycle for cycle, days in CYCLES.items() if 3 * step <= days <= np.ptp(known) / _FEWEST_TURNS]

    def _derive(self, values: Any, library: ModuleType) -> dict[str, Any]:
        return {self.name: values} | {
            f"{self.name}: {name} of {cycle}": wave(2 * np.pi * values / CYCLES[cycle])
            for cycle in self.cycles
            for name, wave in (("sine", library.sin), ("cosine", library.cos))
        }

    def describe(self) -> str:
        return super().describe() + (f", with its place in the {' and '.join(self.cycles)}" if self.cycles else "")
