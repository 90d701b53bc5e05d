"""Columns that hold more than a few numbers: photos and molecules."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.inputs.columns import Column
from fsreg.nn.blocks import Block
from fsreg.tables.formats import ParseOptions
from fsreg.tables.names import matching_columns
from fsreg.tables.rows import task_ids


@dataclass
class WideColumn(Column):
    """A column that gives blocks beside its ordinary features, and may draw on the training tasks' targets.

    What it learned from a task never reaches that task's own rows, so they look to the model like a new task's.
    """

    @property
    @abstractmethod
    def blocks(self) -> list[Block]:
        """The blocks that follow its ordinary features."""

    @abstractmethod
    def encode(self, cells: pd.Series, options: ParseOptions, tasks: Tensor | None = None) -> Tensor:
        """The ordinary features and then the blocks, in float32. `tasks` are the rows' `TaskNumbers`."""

    @abstractmethod
    def unfamiliar(self, below: Tensor, above: Tensor) -> Tensor:
        """Which rows are unlike all in training, given which of `encode`'s numbers lie outside their training range."""


@dataclass
class TaskNumbers:
    """Numbers the training tasks, largest first. Copies of a task share its number.

    Attributes:
        column: The task column.
        names: A hash of each task's name.
    """

    column: str
    names: Tensor
    numbers: Tensor

    @classmethod
    def fit(cls, frame: pd.DataFrame, column: str, copies: np.ndarray) -> Self:
        """From the training rows, and a label for each that a task shares with its copies."""
        names, first = np.unique(_hashes(frame, column), return_index=True)
        ranks = np.argsort(-np.bincount(copies), kind="stable").argsort()
        return cls(column, torch.from_numpy(names), torch.from_numpy(ranks[copies[first]]))

    def of(self, frame: pd.DataFrame) -> Tensor | None:
        """Each row's number, or -1 for a new task. None if the rows do not name their tasks."""
        if not matching_columns(frame, self.column):
            return None
        found = torch.from_numpy(pd.Index(self.names.numpy()).get_indexer(_hashes(frame, self.column)))
        return self.numbers[found].where(found >= 0, -1)


def _hashes(frame: pd.DataFrame, column: str) -> np.ndarray:
    return pd.util.hash_array(task_ids(frame, column).to_numpy(object)).view(np.int64)
