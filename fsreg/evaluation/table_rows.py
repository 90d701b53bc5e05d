from dataclasses import dataclass

import pandas as pd
from torch import Tensor


@dataclass
class TableRows:
    """A user's table, encoded and sorted by task, with a row for each target value: what its report is made from.

    Attributes:
        x: The inputs, `(rows, ...)`.
        y: The targets, `(rows,)`.
        task: Each row's position in `task_names`.
        training: Which rows any member trains on.
        places: Each row's file and line, or its label in a data frame.
        folds: The member that holds out each task. None where all members train on the same rows.
        time_column: The input that orders a task's rows, if any.
        censoring: That of `Points`.
    """

    x: Tensor
    y: Tensor
    task: Tensor
    training: Tensor
    task_names: pd.Index
    places: pd.Index
    folds: Tensor | None = None
    time_column: str | None = None
    censoring: Tensor | None = None
