"""What each input column holds, learned from training rows, and its encoding as numbers."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from types import ModuleType
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from fsreg.errors import InputError
from fsreg.tables.names import find_column, listing, locate, quote_cell
from fsreg.tables.reading import UNNAMED
from fsreg.tables.values import NUMBER, Spelling, as_text, is_missing, parse_dates, parse_numbers, read_values

log = logging.getLogger(__name__)

MAX_CATEGORIES = 100
CYCLES = {"day": 1.0, "week": 7.0, "year": 365.2425}
WITH_UNIT = rf"[$€£¥]? ?({NUMBER['point']}|{NUMBER['comma']}) ?[^\d\s]{{0,5}}"
AS_CATEGORIES = ", or list the column under the option `categorical` or `ignore`"


@dataclass
class Column:
    """One input column.

    Attributes:
        fill: The median, which stands in for an empty cell beside a flag. None if no cell was empty.
        knee: For a number that spans orders of magnitude, the size above which its scale is logarithmic.
        cycles: The calendar cycles that a date's phase is given for.
        levels: The categories, each with a feature of its own.
        keep_case: Whether categories that differ only by letter case are different.
    """

    name: str
    kind: Literal["number", "date", "category"]
    fill: float | None = None
    knee: float | None = None
    cycles: list[str] = field(default_factory=list)
    levels: list[str] = field(default_factory=list)
    keep_case: bool = False

    @property
    def features(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name} = {level}" for level in self.levels]
        phases = [f"{self.name}: {wave} of {cycle}" for cycle in self.cycles for wave in ("sine", "cosine")]
        return [self.name, *phases, *([] if self.fill is None else [f"{self.name} is empty"])]

    def describe(self) -> str:
        if self.kind == "category":
            return f"category ({listing(self.levels, 5)})"
        cycles = f", with its place in the {' and '.join(self.cycles)}" if self.cycles else ""
        gaps = "" if self.fill is None else "; empty cells are flagged and given the median"
        return self.kind + (", on a log scale" if self.knee else "") + cycles + gaps

    def encode(self, cells: pd.Series, spelling: Spelling) -> np.ndarray:
        """`(rows, features)`."""
        if self.kind == "category":
            return self._one_hot(cells)
        values = read_values(cells, self.kind, spelling)
        empty = np.isnan(values)
        if self.fill is None and empty.any():
            raise InputError(
                f"{locate(cells, empty)} has no value, and the model was trained without gaps in this column. "
                "Fill the cell or delete the row."
            )
        return np.column_stack(self.expand(values, np))

    def expand(self, values: Any, library: ModuleType) -> list[Any]:
        """Each feature of numbers or dates, which are NaN where empty. `library` is numpy, or torch for gradients."""
        empty = library.isnan(values)
        values = library.where(empty, self.fill or 0.0, values)
        if self.knee:
            values = library.arcsinh(values / self.knee)
        waves = (library.sin, library.cos)
        phases = [wave(2 * np.pi * values / CYCLES[cycle]) for cycle in self.cycles for wave in waves]
        return [values, *phases, *([] if self.fill is None else [empty])]

    def _one_hot(self, cells: pd.Series) -> np.ndarray:
        codes = pd.Index(self.levels).get_indexer(_labels(cells, keep_case=self.keep_case))
        if (unseen := codes < 0).any():
            log.warning(
                "%s is not among the model's categories (%s). %d such rows are treated as none of them.",
                *(quote_cell(cells, unseen), listing(self.levels, 5), unseen.sum()),
            )
        return codes[:, None] == np.arange(len(self.levels))


@dataclass
class Columns:
    """The input columns of a table.

    Attributes:
        unused: The columns that were left out, each with its reason.
    """

    columns: list[Column]
    unused: dict[str, str] = field(default_factory=dict)
    spelling: Spelling = field(default_factory=Spelling)

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        *,
        training: np.ndarray | None = None,
        categorical: Sequence[str] = (),
        spelling: Spelling | None = None,
    ) -> Self:
        """Learn every column of `frame`. Types follow from all rows; medians and categories from the training rows.

        Args:
            training: The training rows, as a mask or positions. By default, all.
            categorical: Columns that hold categories whatever their cells look like, with letter case kept.
        """
        fitted = cls([], spelling=spelling or Spelling())
        settled = fitted.spelling.settled_by(frame)
        rows = np.arange(len(frame)) if training is None else training
        declared = {find_column(frame, name).name for name in categorical}
        for name, cells in frame.items():
            kind = "category" if name in declared else infer_kind(cells, settled)
            if str(name).startswith(UNNAMED):
                column: Column | str = "it has no name"
            elif kind == "category":
                column = _fit_categories(cells.iloc[rows], declared=name in declared)
            else:
                column = _fit_values(str(name), kind, read_values(cells, kind, settled, remedy=AS_CATEGORIES), rows)
            if isinstance(column, str):
                fitted.unused[str(name)] = column
            else:
                fitted.columns.append(column)
        return fitted

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def features(self) -> list[str]:
        """A name for each number in an encoded row."""
        return [feature for column in self.columns for feature in column.features]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """`(rows, features)` in float64, not standardised. Other columns of `frame` are ignored."""
        spelling = self.spelling.settled_by(frame)
        encoded = np.empty((len(frame), len(self.features)))
        start = 0
        for column in self.columns:
            block = column.encode(find_column(frame, column.name), spelling)
            encoded[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        return encoded

    def describe(self) -> list[str]:
        """A line for each column."""
        used = [f"{column.name}: {column.describe()}" for column in self.columns]
        return used + [f"{name}: not used, since {reason}" for name, reason in self.unused.items()]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Self:
        return cls([Column(**column) for column in state["columns"]], state["unused"], Spelling(**state["spelling"]))


def infer_kind(cells: pd.Series, spelling: Spelling) -> Literal["number", "date", "category"]:
    """What at least half of the filled cells hold, so that a typing error is reported and makes no category."""
    filled = cells[~is_missing(cells)]
    sample = filled.iloc[:: len(filled) // 1000 + 1]
    either = Spelling(spelling.decimal or "point", "day_first")  # a doubt is raised later, on the whole column
    if 2 * (~np.isnan(parse_numbers(sample, either))).sum() >= len(sample):
        return "number"
    return "date" if 2 * np.isfinite(parse_dates(sample, either)).sum() >= len(sample) else "category"


def _fit_values(name: str, kind: Literal["number", "date"], values: np.ndarray, rows: np.ndarray) -> Column | str:
    """The column, or the reason to leave it out."""
    training = values[rows]
    known = training[~np.isnan(training)]
    if not len(known):
        return "it is empty in the training rows"
    if np.ptp(known) == 0 and len(known) == len(training):
        return "it is constant in the training rows"
    column = Column(name, kind, fill=float(np.median(known)) if np.isnan(values).any() else None)
    if kind == "number" and known.min() >= 0 and len(positive := known[known > 0]) >= 20:
        low, median, high = np.quantile(positive, [0.05, 0.5, 0.95])
        column.knee = float(low) if high > 30 * low and positive.mean() > 1.5 * median else None
    if kind == "date" and np.ptp(known):
        step = np.diff(np.unique(known)).min()
        column.cycles = [cycle for cycle, days in CYCLES.items() if 3 * step <= days <= np.ptp(known) / 2]
    return column


def _fit_categories(cells: pd.Series, *, declared: bool) -> Column | str:
    """The column, or the reason to leave it out."""
    counts = _labels(cells, keep_case=declared).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    if len(counts) < 2:
        return "it is constant in the training rows"
    if not declared:
        text = as_text(cells)
        if len(counts) > 20 and (measured := text.str.fullmatch(WITH_UNIT)).mean() > 0.9:
            raise InputError(f"{quote_cell(cells, measured)} has a unit. Keep only the numbers{AS_CATEGORIES}.")
        if len(counts) > 20 and 2 * counts[counts > 1].head(MAX_CATEGORIES).sum() < len(cells):
            return f"its {len(counts):,} different texts look like names or notes"
        if text.nunique() > len(counts):
            log.warning("Column %r: letter case is ignored. List it under `categorical` to keep it.", cells.name)
    levels = sorted(counts.index[:MAX_CATEGORIES])
    return Column(str(cells.name), "category", levels=levels, keep_case=declared)


def _labels(cells: pd.Series, *, keep_case: bool) -> pd.Series:
    return as_text(cells) if keep_case else as_text(cells).str.lower()
