"""Encoders of data frames. They live apart from the others, so that only models of tables import pandas."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.base import Encoder, Vectors
from fsreg.inputs.images import Images
from fsreg.tables.columns import Columns
from fsreg.tables.names import PLACE, find_column, locate, quote_cell


@dataclass
class TableColumns(Encoder):
    """A data frame or dict whose columns are matched by name or, if all are numbers, an array of them in order.

    Attributes:
        state: Of `Columns`.
    """

    state: dict[str, Any]

    @cached_property
    def columns(self) -> Columns:
        return Columns.from_dict(self.state)

    @property
    def names(self) -> list[str]:
        return self.columns.features

    def encode(self, inputs: Any) -> Tensor:
        if isinstance(inputs, Mapping):
            inputs = pd.DataFrame(inputs if any(map(np.ndim, inputs.values())) else [inputs])
        if isinstance(inputs, pd.DataFrame):
            return torch.from_numpy(self.columns.encode(inputs))
        if any(column.kind != "number" for column in self.columns.columns):
            raise InputError(f"this model takes a data frame with the columns {self.columns.names}")
        numbers = zip(self.columns.columns, Vectors(self.columns.names).encode(inputs).unbind(-1), strict=True)
        return torch.stack([feature for column, values in numbers for feature in column.expand(values, torch)], -1)


@dataclass
class ImageColumn(Images):
    """Pictures, also from a data frame's column of paths. A relative path starts at the table's own file."""

    column: str = "image"

    def encode(self, inputs: Any) -> Tensor:
        if not isinstance(inputs, pd.DataFrame):
            return super().encode(inputs)
        cells = find_column(inputs, self.column)
        names = cells.fillna("").astype(str).str.replace("\\", "/", regex=False)
        if (names == "").any():
            raise InputError(f"{locate(cells, names == '')} names no image. Fill the cell or delete the row.")
        tables = cells.index.get_level_values(0) if cells.index.names == PLACE else [""] * len(cells)
        paths = [Path(table).parent / name for table, name in zip(tables, names, strict=True)]
        if (absent := np.array([not path.is_file() for path in paths], bool)).any():
            raise InputError(f"{quote_cell(cells, absent)} is no file: {paths[absent.argmax()]} does not exist.")
        return super().encode(paths)
