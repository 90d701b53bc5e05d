from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.columns import Column
from fsreg.inputs.images import Images
from fsreg.tables.formats import ParseOptions
from fsreg.tables.names import PLACE, locate, quote_cell


@dataclass
class ImageColumn(Column):
    """A column of paths, whose pictures a backbone reads as pixels. A relative path starts at the table's own file."""

    images: Images

    @property
    def features(self) -> list[str]:
        return []

    def describe(self) -> str:
        return f"images, resized to {self.images.size[0]} by {self.images.size[1]}"

    def encode(self, cells: pd.Series, options: ParseOptions) -> Tensor:
        """`(rows, channels, height, width)`, so such a column is a table's only input."""
        return self.images.encode(self.paths(cells))

    @staticmethod
    def paths(cells: pd.Series) -> list[Path]:
        names = cells.fillna("").astype(str).str.replace("\\", "/", regex=False)
        if (names == "").any():
            raise InputError(f"{locate(cells, names == '')} names no image. Fill the cell or delete the row.")
        tables = cells.index.get_level_values(0) if cells.index.names == PLACE else [""] * len(cells)
        paths = [Path(table).parent / name for table, name in zip(tables, names, strict=True)]
        if (absent := np.array([not path.is_file() for path in paths], bool)).any():
            raise InputError(f"{quote_cell(cells, absent)} is no file: {paths[absent.argmax()]} does not exist.")
        return paths
