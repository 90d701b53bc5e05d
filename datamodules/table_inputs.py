"""Which columns of a user's table are inputs, and how their encoder is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fsreg.errors import InputError
from fsreg.inputs import Images
from fsreg.inputs.molecules import MoleculeColumn, molecule_identities
from fsreg.inputs.photos import PhotoColumn, photo_identities
from fsreg.inputs.table import TableEncoder
from fsreg.inputs.wide import TaskNumbers, WideColumn
from fsreg.tables.formats import ParseOptions
from fsreg.tables.leaks import input_labels
from fsreg.tables.names import find_column, matching_columns
from fsreg.tables.rows import LabelledRows

MAX_BYTES = 4 * 10**9


@dataclass
class TableInputs:
    """The fields are the options of `Table`, and `images` says how its photos are read."""

    targets: Sequence[str]
    task_column: str | None
    time_column: str | None
    categorical: Sequence[str]
    numeric: Sequence[str]
    ignore: Sequence[str]
    smiles_column: str | None
    image_column: str | None
    image_encoder: str
    images: Images

    @property
    def declared(self) -> list[str]:
        """The columns that the user named as inputs."""
        return [*self.categorical, *self.numeric, *filter(None, [self.smiles_column, self.image_column])]

    def of(self, frame: pd.DataFrame) -> pd.DataFrame:
        roles = [*self.targets, *([self.task_column] if self.task_column else []), *self.ignore]
        return frame.drop(columns=[find_column(frame, name).name for name in roles])

    def counters(self, inputs: pd.DataFrame) -> list[str]:
        """The inputs that may count the rows and still be used."""
        return [*self.numeric, *(matching_columns(inputs, self.time_column) if self.time_column else [])]

    def labels(self, frame: pd.DataFrame, options: ParseOptions) -> np.ndarray:
        """Equal for rows with the same inputs, even where a molecule is spelt or a photo named otherwise."""
        declared, inputs = [find_column(frame, name).name for name in self.declared], self.of(frame)
        for name, identities in ((self.smiles_column, molecule_identities), (self.image_column, photo_identities)):
            if name:
                cells = find_column(inputs, name)
                inputs[cells.name] = identities(cells)
        return input_labels(inputs, options, declared)

    def fit_encoder(self, rows: LabelledRows, training: np.ndarray, options: ParseOptions) -> TableEncoder:
        inputs, (wide, tasks) = self.of(rows.frame), self._wide_columns(rows, training)
        encoder = TableEncoder.fit(
            inputs.drop(columns=[column.name for column in wide]),
            training=training,
            categorical=self.categorical,
            numeric=self.counters(inputs),
            options=options,
            wide=wide,
        )
        encoder.tasks = tasks
        return encoder

    def _wide_columns(self, rows: LabelledRows, training: np.ndarray) -> tuple[list[WideColumn], TaskNumbers | None]:
        if not (self.smiles_column or self.image_column):
            return [], None
        training = training & ~np.isnan(rows.targets[:, 0])  # they learn from the first target
        frame, y, numbers = rows.frame[training], rows.y[training], None
        if self.task_column and np.ptp(rows.unit[training]):
            numbers = TaskNumbers.fit(frame, self.task_column, rows.unit[training])
        inputs, tasks = self.of(frame), numbers.of(frame) if numbers else None
        columns: list[WideColumn] = []
        if self.smiles_column:
            columns.append(MoleculeColumn.fit(find_column(inputs, self.smiles_column), tasks, y))
        if self.image_column:
            paths = find_column(inputs, self.image_column)
            columns.append(PhotoColumn.fit(paths, tasks, y, self.images, self.image_encoder))
        return columns, numbers


def check_memory(size: int, remedy: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"The inputs would take {size / 1e9:.1f} GB; the limit is {MAX_BYTES / 1e9:g}. {remedy}.")
