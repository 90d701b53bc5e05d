"""The interface that the encoders of all kinds of column share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import pandas as pd
from torch import Tensor

from fsreg.tables.formats import ParseOptions

AS_CATEGORIES = ", or list the column under the option `categorical` or `ignore`"


class UnusableColumn(Exception):
    """Raised in fitting, with the reason, for a column that can tell the model nothing."""


@dataclass
class Column(ABC):
    """Turns the cells of one named column into features. Each kind has a `fit` that learns its fields."""

    name: str

    @property
    @abstractmethod
    def features(self) -> list[str]:
        """A name for each number that a cell becomes."""

    @abstractmethod
    def describe(self) -> str:
        """What the column holds, in the user's terms."""

    @abstractmethod
    def encode(self, cells: pd.Series, options: ParseOptions) -> Tensor:
        """`(rows, features)`, not standardised."""


class Columns(list[Column]):
    """The columns of a table that are in use, in the order of their features."""

    def describe(self) -> list[str]:
        return [f"{column.name}: {column.describe()}" for column in self]
