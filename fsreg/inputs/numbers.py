"""Columns of numbers and of dates."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.columns import AS_CATEGORIES, Column, UnusableColumn
from fsreg.tables.names import locate
from fsreg.tables.values import Spelling, read_values

CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}


@dataclass
class NumberColumn(Column):
    """A column of numbers.

    Attributes:
        fill: The median, which stands in for an empty cell beside a flag. None if no cell was empty.
        log_threshold: For numbers that span orders of magnitude, the size above which the scale is logarithmic.
    """

    holds: ClassVar[str] = "number"
    fill: float | None = None
    log_threshold: float | None = None

    @classmethod
    def fit(cls, cells: pd.Series, training: np.ndarray, spelling: Spelling) -> Self:
        values = read_values(cells, cls.holds, spelling, remedy=AS_CATEGORIES)
        known = values[training][~np.isnan(values[training])]
        if not len(known):
            raise UnusableColumn("it is empty in the training rows")
        if np.ptp(known) == 0 and len(known) == len(values[training]):
            raise UnusableColumn("it is constant in the training rows")
        column = cls(str(cells.name), fill=float(np.median(known)) if np.isnan(values).any() else None)
        column._fit_scale(known)
        return column

    def _fit_scale(self, known: np.ndarray) -> None:
        if known.min() >= 0 and len(positive := known[known > 0]) >= 20:
            low, median, high = np.quantile(positive, [0.05, 0.5, 0.95])
            self.log_threshold = float(low) if high > 30 * low and positive.mean() > 1.5 * median else None

    def _derive(self, values: Tensor) -> dict[str, Tensor]:
        """The features of values without gaps, by name."""
        return {self.name: (values / self.log_threshold).asinh() if self.log_threshold else values}

    @property
    def features(self) -> list[str]:
        return [*self._derive(torch.zeros(0)), *([] if self.fill is None else [f"{self.name} is empty"])]

    def describe(self) -> str:
        gaps = "" if self.fill is None else "; empty cells are flagged and given the median"
        return self.holds + (", on a log scale" if self.log_threshold else "") + gaps

    def encode(self, cells: pd.Series, spelling: Spelling) -> Tensor:
        values = read_values(cells, self.holds, spelling)
        if self.fill is None and (empty := np.isnan(values)).any():
            raise InputError(
                f"{locate(cells, empty)} has no value, and the model was trained without gaps in this column. "
                "Fill the cell or delete the row."
            )
        return self.expand(torch.tensor(values))

    def expand(self, values: Tensor) -> Tensor:
        """The features `(..., features)` of values that are NaN where empty. They are differentiable."""
        derived = self._derive(values.where(~values.isnan(), self.fill or 0.0))
        return torch.stack([*derived.values(), *([] if self.fill is None else [values.isnan()])], -1)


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
        self.cycles = [cycle for cycle, days in CYCLES.items() if 3 * step <= days <= np.ptp(known) / 2]

    def _derive(self, values: Tensor) -> dict[str, Tensor]:
        return {self.name: values} | {
            f"{self.name}: {name} of {cycle}": wave(2 * np.pi * values / CYCLES[cycle])
            for cycle in self.cycles
            for name, wave in (("sine", torch.sin), ("cosine", torch.cos))
        }

    def describe(self) -> str:
        return super().describe() + (f", with its place in the {' and '.join(self.cycles)}" if self.cycles else "")
