from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import Tensor

from fsreg.datamodules.table import Table
from fsreg.datamodules.table_inputs import check_memory
from fsreg.errors import InputError
from fsreg.inputs import Encoder
from fsreg.inputs.image_column import ImageColumn
from fsreg.inputs.table import TableEncoder
from fsreg.tables.names import find_column
from fsreg.tables.rows import LabelledRows


class ImageTable(Table):
    """A table with a column of image paths, and control over how its pictures are read.

    Args:
        path: A CSV, TSV, Parquet or Excel file, or a folder with one such file for each task.
        image_column: Holds the paths. A relative one starts at the table's folder.
        image_encoder: A frozen pretrained model: a name on the Hugging Face hub, or a folder. Without one, the pixels
            are kept in memory and are the only input, for a backbone to train on.
        size: Every picture is resized to a square with this side.
        channels: 1 for grey, 3 for colour.
    """

    image_column: str

    def __init__(
        self,
        path: Path | None = None,
        *,
        image_column: str = "image",
        image_encoder: str | None = None,
        size: int = 64,
        channels: Literal[1, 3] = 3,
        **kwargs: Any,
    ) -> None:
        super().__init__(path, image_column=image_column, image_encoder=image_encoder or "", **kwargs)
        if size < 1:
            raise InputError(f"data.size must be at least 1, not {size}")
        self.size, self.channels = size, channels

    @property
    def name(self) -> str:  # type: ignore[override]
        return "images"

    def encode(self, rows: LabelledRows, training: np.ndarray) -> tuple[Encoder, Tensor, list[str]]:
        if self.image_encoder:
            return super().encode(rows, training)
        inputs = self.inputs.of(rows.frame)
        check_memory(len(inputs) * self.channels * self.size**2, "Use fewer pictures, or lower data.size")
        paths = find_column(inputs, self.image_column).name
        unused = [[name, "the image is the only input"] for name in inputs.columns.drop(paths)]
        images = self.inputs.images
        images.fit_range(ImageColumn.paths(inputs[paths][training]))
        encoder = TableEncoder([ImageColumn(self.image_column, images)], unused)
        return encoder, encoder.encode(inputs), encoder.describe()
