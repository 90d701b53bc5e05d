import logging
import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.inputs.columns import Column, UnusableColumn
from fsreg.tables.cells import MISSING, as_text, matches
from fsreg.tables.formats import ParseOptions
from fsreg.tables.names import listing, quote_cell
from fsreg.tables.values import FEW_TEXTS

log = logging.getLogger(__name__)

MAX_CATEGORIES = 100
_RING = r"[^\s_]*[BCNOPScnos\]]1[^\s_]*[BCNOPScnos][^\s_]*1[^\s_]*"  # in a SMILES string
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}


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
        text = as_text(cells)
        keep_case = declared or _case_matters(text.value_counts().head(10 * MAX_CATEGORIES))
        counts = _labels(text, keep_case).value_counts().sort_index().sort_values(ascending=False, kind="stable")
        if len(counts) < 2:
            raise UnusableColumn("it is constant in the training rows")
        if not declared and len(counts) > FEW_TEXTS and 2 * counts[counts > 1].head(MAX_CATEGORIES).sum() < len(cells):
            raise UnusableColumn(f"its {len(counts):,} different texts look like names or notes")
        if text.nunique() > len(counts):
            log.warning("Column %r: letter case is ignored. List it under `categorical` to keep it.", cells.name)
        levels = set(counts.index[:MAX_CATEGORIES])
        return cls(str(cells.name), sorted(levels - {f"{level}." for level in levels if level}), keep_case)

    @property
    def features(self) -> list[str]:
        return [f"{self.name} = {level}" for level in self.levels]

    def describe(self) -> str:
        return f"category ({listing(self.levels, 5)})"

    def encode(self, cells: pd.Series, options: ParseOptions) -> Tensor:
        rows, labels = _labels(as_text(cells), self.keep_case).factorize()
        codes, meanings = pd.Index(self.levels).get_indexer(labels), list(map(meaning, self.levels))
        for new in np.flatnonzero(codes < 0):
            if meanings.count(meant := meaning(labels[new])) == 1:
                codes[new] = meanings.index(meant)
        codes = codes[rows]
        if (unseen := codes < 0).any():
            log.warning(
                "%s is not among the model's categories (%s). %d such rows are treated as none of them.",
                *(quote_cell(cells, unseen), listing(self.levels, 5), unseen.sum()),
            )
        return torch.from_numpy(codes)[:, None] == torch.arange(len(self.levels))


def _labels(text: pd.Series, keep_case: bool) -> pd.Series:
    return text if keep_case else text.str.lower()


def meaning(label: str) -> str:
    """A label without what another program or type changes: `TRUE`, `1.0` and `01` are all `1`, and `NA` is empty."""
    if re.fullmatch(MISSING, label):
        return ""
    label = " ".join(label.split()).removesuffix(" 00:00:00").removesuffix(".")
    return _TRUTH.get(label.lower(), re.sub(r"^0*(\d+)(\.0*)?$", r"\1", label))


def _case_matters(counts: pd.Series) -> bool:
    """Whether these texts are formulas or codes, such as `c1ccccc1`, `mM`, or `Aa` beside `AA`, rather than words."""
    if matches(counts.index.to_series(), _RING).any():
        return True
    spellings: dict[str, list[str]] = {}
    for text in counts.index:
        if len(text) <= 4 and not _has_plain_case(text):
            return True
        spellings.setdefault(text.lower(), []).append(text)
    for folded, texts in spellings.items():
        slips = len(texts) == 1 or counts[texts[1:]].sum() <= 0.05 * counts[texts[0]]
        word = re.search(r"[^\W\d_]{3}|^(no|ok)$", folded) and all(map(_has_plain_case, texts))
        code = len(folded) > 1 and set(texts) == {folded, folded.upper()}
        if not (slips or word or code):
            return True
    return False


def _has_plain_case(text: str) -> bool:
    return text in (text.lower(), text.upper(), text.title(), text.capitalize())
