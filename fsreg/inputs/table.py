"""A table's inputs: a list of columns, each with its encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.base import Encoder, Vectors
from fsreg.inputs.categories import CategoryColumn
from fsreg.inputs.columns import Column, UnusableColumn
from fsreg.inputs.image_column import ImageColumn
from fsreg.inputs.images import Images
from fsreg.inputs.numbers import DateColumn, NumberColumn
from fsreg.tables.names import find_column
from fsreg.tables.reading import UNNAMED
from fsreg.tables.rows import infer_kind
from fsreg.tables.values import Spelling


@dataclass
class TableEncoder(Encoder):
    """Takes a data frame or dict, whose columns are matched by name, or an array if all columns are numbers.

    Attributes:
        unused: The columns that were left out, each with its reason.
    """

    columns: list[Column]
    unused: list[list[str]] = field(default_factory=list)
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
            try:
                if str(name).startswith(UNNAMED):
                    raise UnusableColumn("it has no name")
                if kind == "category":
                    fitted.columns.append(CategoryColumn.fit(cells.iloc[rows], declared=name in declared))
                else:
                    fitted.columns.append((DateColumn if kind == "date" else NumberColumn).fit(cells, rows, settled))
            except UnusableColumn as reason:
                fitted.unused.append([str(name), str(reason)])
        return fitted

    @classmethod
    def like(cls, encoder: Encoder, **spelling: Any) -> "TableEncoder":
        """What reads a model's inputs from a table, even if it was not trained on one."""
        if isinstance(encoder, Images):
            encoder = cls([ImageColumn("image", encoder)])
        elif not isinstance(encoder, TableEncoder):
            encoder = cls([NumberColumn(name) for name in encoder.names or ()])
        return replace(encoder, spelling=replace(encoder.spelling, **{k: v for k, v in spelling.items() if v}))

    @property
    def names(self) -> list[str]:
        return [feature for column in self.columns for feature in column.features]

    def describe(self) -> list[str]:
        """A line for each column."""
        used = [f"{column.name}: {column.describe()}" for column in self.columns]
        return used + [f"{name}: not used, since {reason}" for name, reason in self.unused]

    def encode(self, inputs: Any) -> Tensor:
        if isinstance(inputs, Mapping):
            inputs = pd.DataFrame(inputs if any(map(np.ndim, inputs.values())) else [inputs])
        if not isinstance(inputs, pd.DataFrame):
            return self._encode_array(inputs)
        spelling = self.spelling.settled_by(inputs)
        blocks = [column.encode(find_column(inputs, column.name), spelling) for column in self.columns]
        return blocks[0] if blocks[0].dim() > 2 else torch.cat(blocks, 1).double()

    def _encode_array(self, inputs: Any) -> Tensor:
        if isinstance(first := self.columns[0], ImageColumn):
            return first.images.encode(inputs)
        names, numbers = [c.name for c in self.columns], [c for c in self.columns if type(c) is NumberColumn]
        if len(numbers) < len(names):
            raise InputError(f"this model takes a data frame with the columns {names}")
        return torch.cat(list(map(NumberColumn.expand, numbers, Vectors(names).encode(inputs).unbind(-1))), -1)
