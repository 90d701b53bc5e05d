"""Telling the tasks that a model was trained on, without keeping their names or rows."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.evaluation.table_rows import TableRows
from fsreg.inputs.schema import Schema
from fsreg.tables.names import listing
from fsreg.tables.rows import loose_ids

_TELLING = 5  # different targets, from which on two tasks do not agree by chance


def task_hashes(table: TableRows) -> Tensor:
    """For each task with a training row, a hash of its name and one of its targets, `(tasks, 2)`."""
    return _hashes(table)[table.task[table.training].unique()]


def was_trained_on(table: TableRows, schema: Schema) -> np.ndarray:
    """Which of the table's tasks share their name or their targets with one that trained the model of `schema`."""
    assert schema.trained_tasks is not None
    return torch.isin(_hashes(table), schema.trained_tasks).any(1).numpy()


def refuse_trained_tasks(table: TableRows, schema: Schema) -> None:
    if (trained := was_trained_on(table, schema)).any():
        raise InputError(
            f"the model was trained on {trained.sum():,} of these tasks, which would flatter its score: "
            f"{listing(table.task_names[trained], 5)}. Leave them out, or rename a new task that has an old one's name."
        )


def _hashes(table: TableRows) -> Tensor:
    names = pd.util.hash_array(loose_ids(table.task_names).to_numpy(object))
    distinct = pd.DataFrame({"task": table.task.numpy(), "y": table.y.numpy()}).drop_duplicates()
    targets = np.zeros_like(names)
    np.add.at(targets, distinct["task"], pd.util.hash_array(distinct["y"].to_numpy()))
    targets = np.where(np.bincount(distinct["task"]) >= _TELLING, targets, names)
    return torch.from_numpy(np.stack([names, targets], 1).view(np.int64))
