"""What would flatter a score: a column that numbers the rows, and rows that are copies of others."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pandas as pd

from fsreg.errors import InputError
from fsreg.tables.cells import as_text
from fsreg.tables.formats import ParseOptions
from fsreg.tables.names import UNNAMED
from fsreg.tables.numbers import parse_numbers
from fsreg.tables.values import infer_kind

ROW_NUMBER = "it numbers the rows; list it under `numeric` if it is a true input"
_TIME = re.compile(r"(?i)(?<![a-z])(year|month|week|day|date|hour|minute|second|time|age|cycle)s?(?![a-z])")


def is_row_number(name: object, values: np.ndarray) -> bool:
    """Whether each row has a whole number of its own, packed too closely for chance, and not named as a time.

    Rows may have been shuffled or filtered since they were numbered.
    """
    rows = len(values)
    if rows < 2 or not np.ptp(values) < min(4 * rows, rows**2 / 12) or (values % 1).any() or _TIME.search(str(name)):
        return False
    return bool(np.diff(np.sort(values)).min() == 1)


def input_labels(inputs: pd.DataFrame, options: ParseOptions, declared: Collection[object] = ()) -> np.ndarray:
    """A number for each row, which rows with equal inputs share. Their names and numbers may differ.

    Args:
        declared: Columns that are inputs even if no two rows agree in them.
    """
    labels, compared = np.zeros(len(inputs), np.int64), False
    for name, cells in inputs.items():
        codes, distinct = (cells if cells.dtype.kind in "iuf" else as_text(cells)).factorize(use_na_sentinel=False)
        varied = 2 * len(distinct) > len(cells)
        if name in declared or not (str(name).startswith(UNNAMED) or (varied and _names_rows(cells, options))):
            labels, compared = pd.factorize(labels * len(distinct) + codes)[0], compared or len(distinct) > 1
            if labels.max(initial=0) + 1 == len(labels):
                break
    return labels if compared else np.arange(len(inputs))


def copy_labels(inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """A number for each row, which it shares with its copies, given `input_labels` and the targets.

    Where inputs and targets both take few values, rows agree by chance, and none is a copy.
    """
    if inputs.max(initial=-1) + 1 == len(inputs):
        return inputs
    targets, distinct = pd.factorize(y)
    labels, rows = pd.factorize(inputs * len(distinct) + targets)
    by_chance = 2 * len(pd.unique(inputs)) <= len(rows) and 2 * len(distinct) <= len(rows)
    return np.arange(len(y)) if by_chance else labels


def surplus_copies(task: np.ndarray, inputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The rows that repeat an earlier one of their task, if that is too common to be chance.

    They would put a query's answer into its support.
    """
    rows = pd.DataFrame({"task": task, "inputs": inputs, "y": y})
    copies, repeats = rows.duplicated().to_numpy(), rows.duplicated(["task", "inputs"]).sum()
    chance = (rows["y"].value_counts(normalize=True) ** 2).sum()
    return copies & (chance < 0.1 and copies.sum() > max(repeats / 2, len(y) / 50))


def task_labels(task: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """A number for each task, which it shares with the tasks that have the same rows."""
    digests = np.zeros(task.max(initial=-1) + 1, np.uint64)
    np.add.at(digests, task, pd.util.hash_array(copies + 1))
    return pd.factorize(digests)[0]


def _names_rows(cells: pd.Series, options: ParseOptions) -> bool:
    if (kind := infer_kind(cells)) == "number":
        with suppress(InputError):  # reported where the column is read
            return is_row_number(cells.name, parse_numbers(cells, options).values)
    return kind == "category"
