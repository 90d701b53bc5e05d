from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from fsreg.datamodules.table import Table
from fsreg.errors import InputError
from fsreg.inputs import Encoder, Vectors, as_finite_tensor
from fsreg.inputs.base import is_labelled
from fsreg.inputs.labels import in_order_of, index_of
from fsreg.tables.frames import as_frame
from fsreg.tables.leaks import ROW_NUMBER, is_row_number
from fsreg.tables.names import listing, name_key
from fsreg.tables.rows import LabelledRows


class Arrays(Table):
    """Numbers in arrays or tensors, which the model then takes as they are. The options are those of `Table`.

    Args:
        x: `(rows, features)`, or `(tasks, rows, features)` for tasks of one size.
        y: `(rows,)` or `(tasks, rows)`.
        tasks: Each row's task, `(rows,)`. Without them, `(rows, features)` is a single regression problem.
    """

    def __init__(self, x: Any, y: Any, tasks: Any = None, **kwargs: Any) -> None:
        index, x = index_of(x), as_frame(x) if is_labelled(x) else x
        y, tasks = in_order_of(index, y, "y"), in_order_of(index_of(y) if index is None else index, tasks, "tasks")
        names = list(map(str, x.columns)) if is_labelled(x) and list(x) != list(range(x.shape[1])) else []
        target = kwargs.setdefault("target", _free_name(y, "y", names))
        task_column = _free_name(tasks, "task", [*names, target])
        x, y = (as_finite_tensor(*part).detach().cpu().double() for part in [(x, "x's values"), (y, "y's values")])
        x = x[..., None] if x.shape == y.shape else x
        if y.dim() not in (1, 2) or x.shape[:-1] != y.shape or (tasks is not None and np.shape(tasks) != y.shape):
            raise InputError(
                f"x has shape {tuple(x.shape)} and y {tuple(y.shape)}. Give (rows, features) and (rows,) with a task "
                "for each row or none, or (tasks, rows, features) and (tasks, rows)."
            )
        if y.dim() == 2 and tasks is None:
            tasks = np.arange(len(y)).repeat(y.shape[1])
        super().__init__(task_column=None if tasks is None else task_column, **kwargs)
        self.named = bool(names)
        self.frame = pd.DataFrame(x.flatten(0, -2).numpy(), columns=names or [f"x{i}" for i in range(x.shape[-1])])
        self.frame.insert(0, target, y.flatten().numpy(), allow_duplicates=True)
        if tasks is not None:
            self.frame[task_column] = as_frame({"id": tasks if np.ndim(tasks) == 1 else np.ravel(tasks)})["id"].array

    def encode(self, rows: LabelledRows, training: np.ndarray) -> tuple[Encoder, Tensor, list[str]]:
        inputs = self.inputs.of(rows.frame)
        optional = inputs.drop(columns=self.inputs.counters(inputs) if inputs.shape[1] > 1 else inputs.columns)
        unused = [name for name, cells in optional.items() if is_row_number(name, cells.to_numpy())]
        lines = [f"{listing(inputs.columns.drop(unused))}: numbers"]
        lines += [f"{name}: not used, since {ROW_NUMBER}" for name in unused]
        encoder = Vectors(list(inputs.columns), self.named)
        # The model ignores a feature that is constant in training.
        return encoder, encoder.encode(inputs.assign(**dict.fromkeys(unused, 0.0))), lines


def _free_name(values: Any, default: str, taken: list[str]) -> str:
    """The name of a series, or else `default`, made different from those that are `taken`."""
    name = own if isinstance(own := getattr(values, "name", None), str) else default
    while name_key(name) in map(name_key, taken):
        name += "'"
    return name
