"""Predictions for the rows of many tasks at once, in bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np
import pandas as pd
import torch
from lightning import Fabric
from torch import Tensor

from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.inputs import Encoder, Images
from fsreg.inputs.table import ImageColumn, TableColumns
from fsreg.models.predictor import Predictor
from fsreg.nn.linalg import MAX_POINTS
from fsreg.prediction import Adapted
from fsreg.predictive import Predictive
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

    Every rank of `fabric` reads the same tables, predicts its share of the rows, and gets all the answers.

    Attributes:
        unsupported: How many query rows so far belonged to a task with no support.
    """

    def __init__(
        self, model: Predictor, encoder: Encoder, support: LabelledRows | None, task_column: str | None, fabric: Fabric
    ) -> None:
        self.model, self.encoder, self.task_column = model.to(fabric.device), encoder, task_column
        self.fabric, self.unsupported = fabric, 0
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
        summaries, densities = torch.zeros(len(query), len(SUMMARIES), dtype=torch.float64), 0
        with torch.no_grad(), self.fabric.autocast():
            for tasks, rows, real in islice(self._pieces(task), self.fabric.global_rank, None, self.fabric.world_size):
                law = self._adapt(tasks).law(x[rows].to(self.fabric.device))
                summaries[rows[real]] = _summarize(law).cpu()[real]
                densities += law.has_density
        summaries, densities = self.fabric.all_reduce((summaries, densities), reduce_op="sum")
        result = pd.DataFrame(summaries.cpu().numpy(), index=query.index, columns=SUMMARIES)
        result = result if densities else result[["mean", "median"]]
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

    def _pieces(self, task: np.ndarray) -> Iterator[tuple[tuple[int, ...], Tensor, Tensor]]:
        """Some tasks, some of their rows `(tasks, points)`, and which of those are not padding."""
        order = torch.from_numpy(np.argsort(task, kind="stable"))
        tasks, counts = np.unique(task, return_counts=True)
        starts = counts.cumsum() - counts
        for batch in self._batches(tasks, counts):
            for slots in torch.arange(counts[batch].max()).split(max(1, _POINTS_AT_ONCE // len(batch))):
                real = slots < torch.from_numpy(counts[batch, None])
                yield tuple(tasks[batch].tolist()), order[torch.from_numpy(starts[batch, None]) + slots * real], real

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


def _summarize(law: Predictive) -> Tensor:
    """`(tasks, points, summaries)`. A point estimate has no spread."""
    mean = law.mean
    if not law.has_density:
        return torch.stack([mean, torch.zeros_like(mean), mean, mean, mean], -1)
    quantiles = law.quantile(mean.new_tensor([0.5, 0.05, 0.95])[:, None, None])
    return torch.stack([mean, law.std, *quantiles], -1)
