import logging
from dataclasses import dataclass
from typing import Self

import pandas as pd
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.columns import AS_CATEGORIES, Column, UnusableColumn
from fsreg.tables.names import listing, quote_cell
from fsreg.tables.values import NUMBER, Spelling, as_text

log = logging.getLogger(__name__)

MAX_CATEGORIES = 100
WITH_UNIT = rf"[$€£¥]? ?({NUMBER['point']}|{NUMBER['comma']}) ?[^\d\s]{{0,5}}"


@dataclass
class CategoryColumn(Column):
    """A column of categories.

    Attributes:
        levels: The categories, each with a feature of its own.
        keep_case: Whether categories that differ only by letter case are different.
    """

    levels: list[str]
    keep_case: bool = False

    @classmethod
    def fit(cls, cells: pd.Series, *, declared: bool) -> Self:
        """From the training rows' cells. Those of a `declared` column are categories whatever they look like."""
        counts = (
            _labels(cells, keep_case=declared).value_counts().sort_index().sort_values(ascending=False, kind="stable")
        )
        if len(counts) < 2:
            raise UnusableColumn("it is constant in the training rows")
        if not declared:
            text = as_text(cells)
            if len(counts) > 20 and (measured := text.str.fullmatch(WITH_UNIT)).mean() > 0.9:
                raise InputError(f"{quote_cell(cells, measured)} has a unit. Keep only the numbers{AS_CATEGORIES}.")
            if len(counts) > 20 and 2 * counts[counts > 1].head(MAX_CATEGORIES).sum() < len(cells):
                raise UnusableColumn(f"its {len(counts):,} different texts look like names or notes")
            if text.nunique() > len(counts):
                log.warning("Column %r: letter case is ignored. List it under `categorical` to keep it.", cells.name)
        return cls(str(cells.name), sorted(counts.index[:MAX_CATEGORIES]), keep_case=declared)

    @property
    def features(self) -> list[str]:
        return [f"{self.name} = {level}" for level in self.levels]

    def describe(self) -> str:
        return f"category ({listing(self.levels, 5)})"

    def encode(self, cells: pd.Series, spelling: Spelling) -> Tensor:
        codes = pd.Index(self.levels).get_indexer(_labels(cells, keep_case=self.keep_case))
        if (unseen := codes < 0).any():
            log.warning(
                "%s is not among the model's categories (%s). %d such rows are treated as none of them.",
                *(quote_cell(cells, unseen), listing(self.levels, 5), unseen.sum()),
            )
        return torch.from_numpy(codes)[:, None] == torch.arange(len(self.levels))


def _labels(cells: pd.Series, *, keep_case: bool) -> pd.Series:
    return as_text(cells) if keep_case else as_text(cells).str.lower()
