"""Predictions for the rows of many tasks at once, in bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.inputs import Encoder, Images
from fsreg.inputs.table import ImageColumn, TableColumns
from fsreg.models.predictor import Predictor
from fsreg.nn.linalg import MAX_POINTS
from fsreg.prediction import Adapted
from fsreg.tables.columns import Column, Columns
from fsreg.tables.names import find_column, listing, locate, quote_cell
from fsreg.tables.rows import LabelledRows, loose_ids, task_ids
from fsreg.tables.values import Spelling

SUMMARIES = ["mean", "std", "median", "q05", "q95"]
_NUMBERS_AT_ONCE = 2**21
_POINTS_AT_ONCE = 2**14


def table_encoder(encoder: Encoder, spelling: Spelling) -> TableColumns | ImageColumn:
    """What reads a model's inputs from a table, even if it was not trained on one."""
    if isinstance(encoder, Images):
        return ImageColumn(**vars(encoder))
    if isinstance(encoder, TableColumns):
        columns = encoder.columns
    else:
        columns = Columns([Column(name, "number") for name in encoder.names or ()])
    return TableColumns(replace(columns, spelling=spelling).to_dict())


class TablePredictor:
    """Predicts each query row from the support rows of its own task.

    Attributes:
        unsupported: How many query rows so far belonged to a task with no support.
    """

    def __init__(
        self, model: Predictor, encoder: Encoder, support: LabelledRows | None, task_column: str | None
    ) -> None:
        self.model, self.encoder, self.task_column, self.unsupported = model, encoder, task_column, 0
        self._adapt = lru_cache(maxsize=1)(self._condition)  # a long query of one task is factorised once
        self.names, self.sizes = pd.Index([], dtype=str), np.zeros(1, int)
        if support is not None and len(support.y):
            # Position -1 stands for every task with no support.
            self.names, self.sizes = support.task_names, np.append(support.sizes, 0)
            self.x, self.y = encoder.encode(support.frame), torch.from_numpy(support.y)
            self.starts = self.sizes.cumsum() - self.sizes
            if self.sizes.max() > MAX_POINTS:  # a model that cannot take it says so before any query is read
                self._adapt((int(self.sizes.argmax()),))

    def predict(self, query: pd.DataFrame) -> pd.DataFrame:
        """The `SUMMARIES` of each row; only the mean and median if the model gives no uncertainty."""
        task, x = self._tasks(query), self.encoder.encode(query)
        order = torch.from_numpy(np.argsort(task, kind="stable"))
        tasks, counts = np.unique(task, return_counts=True)
        starts = counts.cumsum() - counts
        summaries: dict[str, Tensor] = {}
        for batch in self._batches(tasks, counts):
            adapted = self._adapt(tuple(tasks[batch].tolist()))
            for slots in torch.arange(counts[batch].max()).split(max(1, _POINTS_AT_ONCE // len(batch))):
                real = slots < torch.from_numpy(counts[batch, None])
                rows = order[torch.from_numpy(starts[batch, None]) + slots * real]
                for name, values in _summarize(adapted, x[rows]).items():
                    if name not in summaries:
                        summaries[name] = torch.empty(len(query), dtype=torch.float64)
                    summaries[name][rows[real]] = values[real]
        result = pd.DataFrame({name: values.numpy() for name, values in summaries.items()}, index=query.index)
        if (failed := ~np.isfinite(result.to_numpy(float)).all(1)).any():
            raise InputError(
                f"{locate(query.iloc[:, 0], failed)}: this row has no finite prediction. "
                "Are its values, and its task's support, in the units of the training data?"
            )
        return result

    def _tasks(self, query: pd.DataFrame) -> np.ndarray:
        """Each row's position among the support's tasks, or -1."""
        ids = task_ids(query, self.task_column)
        task = self.names.get_indexer(ids)
        if self.task_column is not None and (new := task < 0).any():
            cells = find_column(query, self.task_column)
            if (ids == "").any():
                raise InputError(f"{locate(cells, ids == '')} names no task. Fill the cell or delete the row.")
            if (misspelt := new & loose_ids(ids).isin(loose_ids(self.names))).any():
                alike = self.names[loose_ids(self.names) == loose_ids(ids[misspelt]).iloc[0]]
                raise InputError(
                    f"{quote_cell(cells, misspelt)} has no support, but the support has the task {listing(alike)}. "
                    "Spell them alike, or give the new task a clearly different id."
                )
        self.unsupported += int((task < 0).sum())
        return task

    def _batches(self, tasks: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
        """Positions in `tasks` whose supports and queries are of like sizes, so that little is padding."""
        sizes = self.sizes[tasks]
        like = pd.DataFrame(np.ceil(3 * np.log1p([sizes, counts])).T).groupby([0, 1]).indices
        for members in like.values():
            size = int(sizes[members].max()) + 1
            at_once = max(1, _NUMBERS_AT_ONCE // (size * max(size, 64, math.prod(self.model.schema.shape))))
            yield from np.split(members, range(at_once, len(members), at_once))

    def _condition(self, tasks: tuple[int, ...]) -> Adapted:
        if tasks == (-1,):
            return self.model.adapt()
        sizes = torch.from_numpy(self.sizes[list(tasks), None])
        slots = torch.arange(int(sizes.max()))
        real = slots < sizes
        rows = torch.from_numpy(self.starts[list(tasks), None]) + slots * real
        try:
            return self.model.condition(Points(self.x[rows], self.y[rows], real))
        except InputError as error:
            if self.task_column is None:
                raise
            raise InputError(f"Task {self.names[tasks[int(sizes.argmax())]]!r}: {error}") from error


@torch.no_grad()
def _summarize(adapted: Adapted, x: Tensor) -> dict[str, Tensor]:
    law = adapted.law(x)
    if not law.has_density:
        return {"mean": law.mean, "median": law.median}
    quantiles = law.quantile(torch.tensor([0.5, 0.05, 0.95], dtype=torch.float64)[:, None, None])
    return dict(zip(SUMMARIES, [law.mean, law.std, *quantiles], strict=True))
