"""What comes with a model's inputs in Python: their targets, masks and task ids."""

from typing import Any

import numpy as np
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.base import is_labelled


def index_of(inputs: Any) -> Any:
    """The pandas index of the rows of `inputs`, if they have one."""
    if not is_labelled(inputs):
        return None
    from fsreg.tables.frames import row_labels  # only labelled values need pandas

    return row_labels(inputs)


def in_order_of(index: Any, values: Any, what: str) -> Any:
    """`values` in the order of the rows that `index` labels, if they have an index too."""
    if index is None:
        return values
    from fsreg.tables.frames import aligned

    return aligned(values, index, what)


def as_targets(encoder: Any, y: Any) -> tuple[Any, np.ndarray | None]:
    """Targets that are text or durations as numbers in the training table's unit, and any censoring such as `<0.05`."""
    if isinstance(y, Tensor) or not hasattr(encoder, "target_format"):
        return y, None
    import pandas as pd

    from fsreg.tables.values import read_column

    cells = y.iloc[:, 0] if isinstance(y, pd.DataFrame) and y.shape[1] == 1 else y
    if np.asarray(cells, object).ndim != 1 or (cells := pd.Series(cells, name="y")).dtype.kind in "iufb":
        return y, None
    read = read_column(cells, "number", encoder.options, encoder.target_format)
    return read.values, read.censoring if read.censoring.any() else None


def check_one_task(task_column: str | None, *inputs: Any) -> None:
    """Rows that still have their task column must not be pooled into one task by accident."""
    if task_column is None or not (tables := list(filter(is_labelled, inputs))):
        return
    from fsreg.tables.frames import as_frame
    from fsreg.tables.names import matching_columns
    from fsreg.tables.rows import task_ids

    frames = [as_frame(table, [task_column]) for table in tables]
    ids = [task_ids(frame, task_column).unique() for frame in frames if matching_columns(frame, task_column)]
    if len(tasks := set().union(*ids) - {""}) > 1:
        raise InputError(
            f"the column {task_column!r} names {len(tasks)} tasks, and a support set serves one: use `predict_table`"
        )
