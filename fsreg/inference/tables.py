"""Predictions for the rows of many tasks at once, in bounded memory."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.inference.cautions import input_cautions, joined, support_cautions
from fsreg.inference.prediction import POINT_SUMMARIES, Adapted, summarize, summary_names
from fsreg.inputs.outcomes import stack
from fsreg.inputs.schema import Schema, Standardizer
from fsreg.inputs.table import TableEncoder
from fsreg.limits import MAX_POINTS
from fsreg.nn.regressor import Posterior
from fsreg.pieces import piece_size
from fsreg.tables.formats import DateOrder, DecimalMark
from fsreg.tables.frames import as_frame
from fsreg.tables.names import find_column, listing, locate, matching_columns, name_row, quote_cell, source
from fsreg.tables.rows import LabelledRows, labelled_rows, loose_ids, task_ids
from fsreg.tables.summary_rows import refuse_summary_rows

log = logging.getLogger(__name__)


class Conditions(Protocol):
    """What a table needs of a trained model."""

    schema: Schema
    standardizer: Standardizer
    posterior: Posterior | None

    def adapt(self) -> Adapted: ...

    def condition(self, support: Points) -> Adapted: ...


def refuse_taken(frame: pd.DataFrame, added: list[str]) -> None:
    if taken := [name for name in added if name in frame.columns]:
        raise InputError(f"{source(frame)} already has the columns {listing(taken)}. Set `prefix` to predicted_.")


class AdaptedTable:
    """A model that has read the support rows of many tasks.

    Args:
        task_column: By default the one in training, or `task`. Tables without it are a single task.
        target: The support's target column; by default the one in training. Of several targets, a support needs only
            some, and this names the one that `suggest` optimises.
        decimal: Whether `1,234` has a decimal `comma` or `point`, where the table does not show it.
        date_order: How to read `01/02/2024`, where the table does not show it.
        ranks: A `lightning.Fabric` whose ranks share the rows. Each reads the same tables, and gets all the answers.
    """

    def __init__(
        self,
        model: Conditions,
        support: pd.DataFrame | None,
        *,
        task_column: str | None = None,
        target: str | None = None,
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        ranks: Any = None,
    ) -> None:
        self.model, self.target, self.ranks = model, target or model.schema.target, ranks
        self.encoder = TableEncoder.like(model.schema.encoder, decimal=decimal, date_order=date_order)
        self.task_column = task_column or model.schema.task_column or ("task" if model.posterior is None else None)
        if task_column is not None and self.encoder.tasks is not None:
            self.encoder.tasks = replace(self.encoder.tasks, column=task_column)
        self.targets = self.encoder.outcomes.names if self.encoder.outcomes else [self.target]
        self.expected = [self.task_column, *self.encoder.column_names]
        support = None if support is None else as_frame(support, [*self.expected, self.target, *self.targets])
        self.has_tasks, self.support = task_column is not None, support
        self.condition = lru_cache(maxsize=1)(self._condition)  # a long query of one task is factorised once
        self.names, self.sizes = pd.Index([], dtype=str), np.zeros(1, int)
        self.rows: LabelledRows | None = None
        if support is not None:
            self._read_support(support)

    def task_column_of(self, table: pd.DataFrame) -> str | None:
        """The task column, unless neither `table` nor the support has the one that was taken by default."""
        tables = [table] if self.support is None else [table, self.support]
        found = self.task_column is not None and any(matching_columns(one, self.task_column) for one in tables)
        return self.task_column if found or self.has_tasks else None

    def _read_support(self, support: pd.DataFrame) -> None:
        task_column = self.task_column_of(support)
        outcomes, options = self.encoder.outcomes, self.encoder.options
        absent = [name for name in self.targets if not matching_columns(support, name)]
        support = support.assign(**dict.fromkeys(absent, np.nan)) if len(absent) < len(self.targets) else support
        formats = outcomes.formats if outcomes else [self.encoder.target_format]
        rows = labelled_rows(support, targets=self.targets, task_column=task_column, options=options, formats=formats)
        notes = [*rows.left_out, *([f"The support has no column {listing(absent)}."] if absent else [])]
        if self.model.posterior is not None:
            notes.append("The support takes the place of the rows that the model was trained on.")
        if self.model.schema.task_column and not task_column:
            notes.append(f"There is no column {self.task_column!r}, so all rows are one task. See `task_column`.")
        for note in notes:
            log.warning(note)
        if len(rows.y):
            # Position -1 stands for every task with no support.
            self.values, self.row = stack(rows, self.encoder.encode(rows.frame), outcomes)
            self.rows, self.names, self.sizes = (
                rows,
                rows.task_names,
                np.append(np.bincount(rows.task[self.row.numpy()]), 0),
            )
            self.starts = self.sizes.cumsum() - self.sizes
            if self.sizes.max() > MAX_POINTS:  # a model that cannot take it says so before any query is read
                self.condition((int(self.sizes.argmax()),))

    @torch.no_grad()
    def predict(self, query: pd.DataFrame, quantiles: Sequence[float], prefix: str) -> pd.DataFrame:
        """See `TrainedModel.predict_table`. A model that gives no uncertainty adds only the mean and median."""
        query = as_frame(query, self.expected)
        refuse_summary_rows(query, self.encoder.options.settled_by(query))
        outcomes, statistics = self.encoder.outcomes, summary_names(quantiles)
        stems = [f"{name}_" for name in self.targets] if outcomes else [""]
        names = [stem + name for stem in stems for name in statistics]
        refuse_taken(query, [prefix + name for name in [*names, "caution"]])
        task, x = self._tasks(query), self.encoder.encode(query)
        summaries, densities = torch.zeros(len(query), len(names), dtype=torch.float64), 0
        cautions = np.full(len(self.sizes), "", object)
        share = (0, None, 1) if self.ranks is None else (self.ranks.global_rank, None, self.ranks.world_size)
        for tasks, rows, real in islice(self._pieces(task), *share):
            adapted = self.condition(tasks)
            each = [
                adapted.distribution(outcomes.select(x[rows], k) if outcomes else x[rows]) for k in range(len(stems))
            ]
            summaries[rows[real]] = torch.cat([summarize(one, quantiles) for one in each]).permute(1, 2, 0).cpu()[real]
            cautions[list(tasks)] = "" if adapted.cautions is None else adapted.cautions
            densities += each[0].has_density
        if self.ranks is not None:
            summaries, densities = self.ranks.all_reduce((summaries, densities), reduce_op="sum")
            cautions = np.max([self.ranks.broadcast(cautions, rank) for rank in range(self.ranks.world_size)], 0)
        if (failed := ~summaries.isfinite().all(1).cpu().numpy()).any():
            raise InputError(
                f"{locate(query.iloc[:, 0], failed)}: this row has no finite prediction. "
                "Are its values, and its task's support, in the units of the training data?"
            )
        if self.model.posterior is None:
            cautions[-1] = "its task has no support"
        columns = dict(zip(names, summaries.cpu().numpy().T, strict=True))
        added = {
            stem + name: columns[stem + name]
            for stem in stems
            for name in (statistics if densities else POINT_SUMMARIES)
        }
        added["caution"] = joined(input_cautions(self.model.schema, x), cautions[task])
        return query.assign(**{prefix + name: values for name, values in added.items()})

    def _tasks(self, query: pd.DataFrame) -> np.ndarray:
        """Each row's position among the support's tasks, or -1."""
        task_column = self.task_column_of(query)
        if task_column is not None and self.support is not None:
            find_column(self.support, task_column)
        ids = task_ids(query, task_column)
        task = self.names.get_indexer(ids)
        if task_column is not None and (new := task < 0).any():
            cells = find_column(query, task_column)
            if (ids == "").any():
                raise InputError(f"{locate(cells, ids == '')} names no task. Fill the cell or delete the row.")
            if (misspelt := new & loose_ids(ids).isin(loose_ids(self.names))).any():
                alike = self.names[loose_ids(self.names) == loose_ids(ids[misspelt]).iloc[0]]
                raise InputError(
                    f"{quote_cell(cells, misspelt)} has no support, but the support has the task {listing(alike)}. "
                    "Spell them alike, or give the new task a clearly different id."
                )
        return task

    def _pieces(self, task: np.ndarray) -> Iterator[tuple[tuple[int, ...], Tensor, Tensor]]:
        """Some tasks, some of their rows `(tasks, points)`, and which of those are not padding."""
        order = torch.from_numpy(np.argsort(task, kind="stable"))
        tasks, counts = np.unique(task, return_counts=True)
        starts = counts.cumsum() - counts
        for batch in self._batches(tasks, counts):
            for slots in torch.arange(counts[batch].max()).split(piece_size(32 * len(batch))):
                real = slots < torch.from_numpy(counts[batch, None])
                yield tuple(tasks[batch].tolist()), order[torch.from_numpy(starts[batch, None]) + slots * real], real

    def _batches(self, tasks: np.ndarray, counts: np.ndarray) -> Iterator[np.ndarray]:
        """Positions in `tasks` whose supports and queries are of like sizes, so that little is padding."""
        sizes = self.sizes[tasks]
        like = pd.DataFrame(np.ceil(3 * np.log1p([sizes, counts])).T).groupby([0, 1]).indices
        for members in like.values():
            size = int(sizes[members].max()) + 1
            at_once = piece_size(size * max(size, 64, math.prod(self.model.schema.shape)) // 4)
            yield from np.split(members, range(at_once, len(members), at_once))

    def _condition(self, tasks: tuple[int, ...]) -> Adapted:
        if tasks == (-1,):
            return self.model.adapt()
        sizes = torch.from_numpy(self.sizes[list(tasks), None])
        slots = torch.arange(int(sizes.max()))
        rows = torch.from_numpy(self.starts[list(tasks), None]) + slots
        support = self.values.take(rows, slots < sizes)
        try:
            adapted = self.model.condition(support)
        except InputError as error:
            task = self.names[tasks[int(sizes.argmax())]]
            raise InputError(f"Task {task!r}: {error}" if task else error) from error
        assert self.rows is not None
        places, outliers = self.rows.frame.index, adapted.regressor.outliers(adapted.posterior)
        adapted.cautions = support_cautions(
            adapted.schema, support, outliers, lambda *at: name_row(places, int(self.row[rows[at]]))
        )
        return adapted
