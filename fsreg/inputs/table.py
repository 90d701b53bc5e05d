"""A table's inputs: a list of columns, each with its encoder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.base import Encoder, Vectors, is_labelled
from fsreg.inputs.categories import CategoryColumn
from fsreg.inputs.columns import Column, Columns, UnusableColumn
from fsreg.inputs.image_column import ImageColumn
from fsreg.inputs.images import Images
from fsreg.inputs.numbers import DateColumn, NumberColumn
from fsreg.inputs.outcomes import Outcomes
from fsreg.inputs.photos import PhotoColumn
from fsreg.inputs.wide import TaskNumbers, WideColumn
from fsreg.nn.blocks import Block
from fsreg.tables.cells import as_text, matches
from fsreg.tables.formats import ColumnFormat, ParseOptions
from fsreg.tables.frames import as_frame
from fsreg.tables.leaks import ROW_NUMBER
from fsreg.tables.names import UNNAMED, find_column
from fsreg.tables.smiles import SMILES
from fsreg.tables.values import infer_kind

log = logging.getLogger(__name__)

_WIDE_KINDS = [
    ("SMILES", "smiles_column", SMILES),
    ("image files", "image_column", r"(?i).+\.(png|jpe?g|tiff?|bmp|webp)"),
]


@dataclass
class TableEncoder(Encoder):
    """Takes a data frame or dict, whose columns are matched by name, or an array if all columns are numbers.

    Attributes:
        unused: The columns that were left out, each with its reason.
        options: The user's word on decimal marks and the order of dates.
        target_format: How the training table wrote the target.
        outcomes: For several targets, their warps. A flag for each then follows the columns' features.
        tasks: What tells wide columns a row's own task.
    """

    columns: list[Column]
    unused: list[list[str]] = field(default_factory=list)
    options: ParseOptions = field(default_factory=ParseOptions)
    target_format: ColumnFormat = field(default_factory=ColumnFormat)
    tasks: TaskNumbers | None = None
    outcomes: Outcomes | None = None

    def __post_init__(self) -> None:
        self.columns = Columns(self.columns)

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        *,
        training: np.ndarray | None = None,
        categorical: Sequence[str] = (),
        numeric: Sequence[str] = (),
        options: ParseOptions | None = None,
        wide: Sequence[WideColumn] = (),
    ) -> Self:
        """Learn every column of `frame`. Types follow from all rows; medians and categories from the training rows.

        Args:
            training: The training rows, as a mask or positions. By default, all.
            categorical: Columns that hold categories whatever their cells look like, with letter case kept.
            numeric: Columns that are inputs even if they seem to number the rows.
            wide: The photo and molecule columns, already fitted, which `frame` does not have.
        """
        options = options or ParseOptions()
        fitted, settled = cls([*wide], options=replace(options, shown_decimal=None)), options.settled_by(frame)
        rows = np.arange(len(frame)) if training is None else training
        categories, kept = ({find_column(frame, name).name for name in names} for names in (categorical, numeric))
        for name, cells in frame.items():
            try:
                if str(name).startswith(UNNAMED) and name not in categories | kept:
                    raise UnusableColumn("it has no name")
                kind = "category" if name in categories else infer_kind(cells)
                if kind == "category" and name not in categories | kept:
                    _hint_at_wide_kinds(cells)
                if kind == "category" and name not in kept:
                    fitted.columns.append(CategoryColumn.fit(cells.iloc[rows], declared=name in categories))
                else:
                    made = DateColumn if kind == "date" else NumberColumn
                    fitted.columns.append(made.fit(cells, rows, settled, declared=name in kept))
            except UnusableColumn as reason:
                fitted.unused.append([str(name), str(reason)])
        counts = [name for name, reason in fitted.unused if reason == ROW_NUMBER]
        if len(counts) == 1 and not fitted.columns:  # a lone input is what the user means to predict from
            return cls.fit(frame, training=training, categorical=categorical, numeric=counts, options=options)
        return fitted

    @classmethod
    def like(cls, encoder: Encoder, **options: Any) -> "TableEncoder":
        """What reads a model's inputs from a table, even if it was not trained on one."""
        if isinstance(encoder, Images):
            encoder = cls([ImageColumn("image", encoder)])
        elif not isinstance(encoder, TableEncoder):
            encoder = cls([NumberColumn(name) for name in encoder.names or ()])
        return replace(encoder, options=replace(encoder.options, **{k: v for k, v in options.items() if v}))

    @property
    def names(self) -> list[str]:
        flags = [f"the target is {name}" for name in self.outcomes.names] if self.outcomes else []
        return [feature for column in self.columns for feature in column.features] + flags

    @property
    def blocks(self) -> list[Block]:
        return [block for column in self.columns if isinstance(column, WideColumn) for block in column.blocks]

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    def describe(self) -> list[str]:
        """A line for each column."""
        return Columns(self.columns).describe() + [f"{name}: not used, since {reason}" for name, reason in self.unused]

    def encode(self, inputs: Any) -> Tensor:
        if not is_labelled(inputs) or (isinstance(inputs, pd.Series) and self._is_lone_column(inputs)):
            return self._encode_array(inputs)
        inputs = as_frame(inputs, [*self.column_names, self.tasks.column if self.tasks else None])
        options, tasks = self.options.settled_by(inputs), self.tasks.of(inputs) if self.tasks else None
        ordinary, blocks = [], []
        for column in self.columns:
            cells = find_column(inputs, column.name)
            if isinstance(column, WideColumn):
                features, block = column.encode(cells, options, tasks).tensor_split([len(column.features)], 1)
                blocks.append(block)
            else:
                features = column.encode(cells, options)
            ordinary.append(features)
        if self.outcomes:  # each row asks for the first
            ordinary.append(torch.eye(len(self.outcomes.names))[0].expand(len(inputs), -1))
        if ordinary[0].dim() > 2:
            return ordinary[0]
        return torch.cat(ordinary + blocks, 1) if blocks else torch.cat(ordinary, 1).double()

    def _encode_array(self, inputs: Any) -> Tensor:
        if isinstance(first := self.columns[0], ImageColumn):
            return first.images.encode(inputs)
        if len(self.columns) == 1 and isinstance(first, PhotoColumn):
            return first.encode_pictures(inputs)
        if len(self.columns) == 1 and np.ndim(inputs) == 1 and not isinstance(inputs, Tensor):
            return self.encode({first.name: inputs})
        numbers = [column for column in self.columns if type(column) is NumberColumn]
        if len(numbers) < len(self.columns):
            raise InputError(f"this model takes a data frame with the columns {self.column_names}")
        values = Vectors(self.column_names).encode(inputs).unbind(-1)
        return torch.cat([column.expand(x, 0 * x, torch) for column, x in zip(numbers, values, strict=True)], -1)

    def _is_lone_column(self, series: pd.Series) -> bool:
        """Whether a series is the one input, under any name, and not a row."""
        return len(self.columns) == 1 and self.columns[0].name not in series.index.tolist()


def _hint_at_wide_kinds(cells: pd.Series) -> None:
    texts = as_text(cells.iloc[:: 1 + len(cells) // 1000]).drop_duplicates()
    for kind, option, pattern in _WIDE_KINDS:
        if len(texts) > 3 and matches(texts, pattern).mean() > 0.8:
            log.warning(
                "Column %r seems to hold %s. To learn from them, name it with --data.%s.", cells.name, kind, option
            )
