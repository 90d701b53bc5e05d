from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from torch import Tensor

from fsreg.datamodules.table import Table
from fsreg.errors import InputError
from fsreg.inputs import Encoder, Images
from fsreg.inputs.image_column import ImageColumn
from fsreg.inputs.table import TableEncoder
from fsreg.tables.names import find_column


class ImageTable(Table):
    """A table whose only input is a column of image paths. The pictures are decoded once and kept in memory.

    Args:
        path: A CSV, TSV, Parquet or Excel file, or a folder with one such file for each task.
        image_column: Holds the paths. A relative one starts at the table's folder.
        size: Every picture is resized to a square with this side.
        channels: 1 for grey, 3 for colour.
    """

    def __init__(
        self,
        path: Path | None = None,
        *,
        image_column: str = "image",
        size: int = 64,
        channels: Literal[1, 3] = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(path, **kwargs)
        if size < 1:
            raise InputError(f"data.size must be at least 1, not {size}")
        self.image_column, self.size, self.channels = image_column, size, channels

    @property
    def name(self) -> str:  # type: ignore[override]
        return "images"

    @property
    def declared_inputs(self) -> list[str]:
        return [self.image_column]

    def encode(self, inputs: pd.DataFrame, training: np.ndarray) -> tuple[Encoder, Tensor, list[str]]:
        self.check_memory(len(inputs) * self.channels * self.size**2, "Use fewer pictures, or lower data.size")
        paths = find_column(inputs, self.image_column).name
        unused = [[name, "the image is the only input"] for name in inputs.columns.drop(paths)]
        images = Images(self.channels, [self.size] * 2)
        images.fit_range(ImageColumn.paths(inputs[paths][training]))
        encoder = TableEncoder([ImageColumn(self.image_column, images)], unused)
        return encoder, encoder.encode(inputs), encoder.describe()
