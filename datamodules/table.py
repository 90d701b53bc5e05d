"""Users' own data: a table of many small tasks, or of one regression problem."""

import logging
import math
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits
from fsreg.datamodules.lookup import look_up
from fsreg.datamodules.samplers import Sampler
from fsreg.datamodules.single_task import Rows
from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.table_inputs import TableInputs, check_memory
from fsreg.datamodules.table_splits import TEST, TRAIN, VALIDATION, Episodic, split_rows, task_folds
from fsreg.datamodules.table_targets import checked_bounds, describe_targets, within_bounds
from fsreg.datamodules.task_hashes import refuse_trained_tasks, task_hashes
from fsreg.errors import InputError
from fsreg.evaluation.table_rows import TableRows
from fsreg.inputs import Encoder, Images
from fsreg.inputs.outcomes import Outcomes, stack
from fsreg.inputs.pretrained import DEFAULT_ENCODER
from fsreg.inputs.ranges import time_feature
from fsreg.inputs.schema import Schema
from fsreg.inputs.table import TableEncoder
from fsreg.inputs.targets import usual
from fsreg.tables.formats import DateOrder, DecimalMark, ParseOptions
from fsreg.tables.frames import as_frame
from fsreg.tables.names import listing, name_key, source
from fsreg.tables.reading import read_table
from fsreg.tables.rows import LabelledRows, labelled_rows, target_resolution, with_copies_found

log = logging.getLogger(__name__)

_CROSS_FITTED_EPISODES = {"tasks_per_step": 16, "support": 12, "query": 12, "min_support": 0}
_MOLECULE_EPISODES = {"tasks_per_step": 8, "support": 32, "query": 16, "min_support": 0}
_TASK_EPISODES = {"tasks_per_step": 16, "support": 32, "query": 16, "min_support": 0}
_SINGLE_TASK_EPISODES = {"tasks_per_step": 1, "support": 300, "query": 100, "min_support": None}


class Table(EpisodicData):
    """A table with a row for each point. Every column that has no other role is an input.

    Args:
        path: A CSV, TSV, Parquet or Excel file, or a folder with one such file for each task.
        target: The column to predict, or a list of several, which may have gaps. A cell may be a limit, as in `<0.05`.
        task_column: Says which task a row belongs to. Without one, a file is a single regression problem.
        time_column: Dates or numbers that order each task, for forecasting: the support comes before the query.
        split: Hold out whole tasks, or the latest times. By default `time` if there is a time column.
        held_out: The part that goes to validation, and the part that goes to the test. It has no use where a model
            of several members trains on tasks: then every task trains, and each member holds out its own.
        bounds: The lowest and highest possible target, such as `[0, 100]`, with `null` for none. By default they
            follow from the training rows.
        period: Makes the target an angle that repeats after this much, such as 360.
        categorical: Columns of categories, even if they look like numbers. Their letter case counts.
        numeric: Columns that are inputs as numbers, even if they seem to number the rows.
        ignore: Columns that are not inputs.
        smiles_column: Holds molecules as SMILES. Members then train on 8 tasks a step, of 32 and 16 rows.
        image_column: Holds the paths of photos. A relative one starts at the table's folder.
        image_encoder: The frozen pretrained model that reads the photos: a name on the Hugging Face hub, or a folder.
        decimal: Whether `1,234` has a decimal `comma` or `point`. By default, as the table shows.
        date_order: How to read `01/02/2024`. By default, as the column shows.
        sheet: The sheet of a workbook. By default, the visible one that has the target.
        encoding: The encoding of a text file, such as `cp1252`. By default, UTF-8.
        tasks_per_step: Tasks in a training step, over all devices. By default 16, or 1 in single-task regression.
        support: The most support rows in a training episode. By default 12 where members hold out tasks, 300 in
            single-task regression, and otherwise 32.
        query: Query rows in a training episode. By default 12, 100 and 16 in those cases.
        min_support: The fewest support rows in a training episode. By default none, so that the prior is trained too.
        test_support: Support rows when scoring. By default 10, or half of a typical task if that is fewer.
    """

    has_random_split = True
    seen_tasks: np.ndarray | None = None
    """Which tasks the starting model has trained on. They train again, and are never scored."""
    members = 1
    size, channels = 98, 3  # of photos
    is_new = False

    def __init__(
        self,
        path: Path | None = None,
        *,
        target: str | Sequence[str] = "y",
        task_column: str | None = None,
        time_column: str | None = None,
        split: Literal["task", "time"] | None = None,
        held_out: float = 0.15,
        bounds: tuple[float | None, float | None] | None = None,
        period: float | None = None,
        categorical: Sequence[str] | str = (),
        numeric: Sequence[str] | str = (),
        ignore: Sequence[str] | str = (),
        smiles_column: str | None = None,
        image_column: str | None = None,
        image_encoder: str = DEFAULT_ENCODER,
        decimal: DecimalMark | None = None,
        date_order: DateOrder | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        tasks_per_step: int | None = None,
        support: int | None = None,
        query: int | None = None,
        min_support: int | None = None,
        test_support: int | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(path, pd.DataFrame):
            raise InputError("a data frame goes to Table.from_frame(frame, ...); Table(...) takes a path")
        self.path = None if path is None else Path(path).expanduser()
        if task_column is None and self.path is not None and self.path.is_dir():
            task_column = "task"
        single_task = task_column is None and time_column is None
        self.given_sizes = {
            "tasks_per_step": tasks_per_step,
            "support": support,
            "query": query,
            "min_support": min_support,
        }
        super().__init__(**kwargs, **self._sizes(_SINGLE_TASK_EPISODES if single_task else _TASK_EPISODES))
        if not 0 < held_out < 0.5 or (test_support or 0) < 0:
            raise InputError("data.held_out must be between 0 and 0.5, and data.test_support cannot be negative")
        if split is not None and {"task": task_column, "time": time_column}[split] is None:
            raise InputError(f"a split by {split} needs data.{split}_column")
        self.targets = [target] if isinstance(target, str) else list(target)
        if not self.targets or (period is not None and (bounds or len(self.targets) > 1 or not 0 < period < math.inf)):
            raise InputError("name a data.target. A data.period must be positive, with one target and no data.bounds")
        self.target, self.task_column, self.time_column, self.period = self.targets[0], task_column, time_column, period
        self.split = split or ("row" if single_task else "task" if time_column is None else "time")
        self.held_out, self.test_support, self.options = held_out, test_support, ParseOptions(decimal, date_order)
        self.sheet, self.encoding, self.bounds = sheet, encoding, checked_bounds(bounds)
        self.categorical, self.numeric, self.ignore = (
            [names] if isinstance(names, str) else names for names in (categorical, numeric, ignore)
        )
        self.smiles_column, self.image_column, self.image_encoder = smiles_column, image_column, image_encoder
        self.frame: pd.DataFrame | None = None

    @classmethod
    def from_frame(cls, frame: Any, **options: Any) -> Self:
        """From a data frame or a dict of columns, with the options of a file."""
        table = cls(**options)
        named = [*table.targets, table.task_column, table.time_column, *table.inputs.declared]
        table.frame = as_frame(frame, named).rename(columns=str)
        return table

    @property
    def inputs(self) -> TableInputs:
        options = {field.name: getattr(self, field.name) for field in fields(TableInputs) if field.name != "images"}
        return TableInputs(**options, images=Images(self.channels, [self.size] * 2))

    def _sizes(self, defaults: dict[str, Any]) -> dict[str, Any]:
        return defaults | {name: size for name, size in self.given_sizes.items() if size is not None}

    def hold_out_for(self, members: int) -> None:
        if self.split == "task" and members != self.members:
            cross_fitted = _MOLECULE_EPISODES if self.smiles_column else _CROSS_FITTED_EPISODES
            vars(self).update(self._sizes(cross_fitted if members > 1 else _TASK_EPISODES), members=members)
            self.forget()

    def test_as_new_tasks(self, schema: Schema) -> None:
        if self.task_column is None or schema.trained_tasks is None:
            super().test_as_new_tasks(schema)
        self.is_new, self.trained_encoder = True, schema.encoder
        self.forget()
        rank_zero_only(log.info)("This is not the training table, so all of its tasks are tested.")
        assert self.splits.table is not None
        refuse_trained_tasks(self.splits.table, schema)

    def idle_options(self) -> dict[str, str]:
        return super().idle_options() | ({"held_out": "every task trains"} if self.members > 1 else {})

    def vouched_for(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Forecasts are scored past the training rows, and are used as far again past the table's end."""
        table, encoder, time = self.splits.table, self.splits.encoder, self.splits.forecast_time
        if table is None or time is None:
            return x, y
        later, outcomes = x[:: 1 + len(x) // 20_000].clone(), getattr(encoder, "outcomes", None)
        later[:, time] += 2 * (table.x[:, time].max() - later[:, time].max())
        return torch.cat([x, later]), table.y if outcomes is None else outcomes.to_model(table.x, table.y)

    def trained_tasks(self) -> Tensor | None:
        return None if self.splits.table is None or self.task_column is None else task_hashes(self.splits.table)

    def read(self) -> Splits:
        rows = self._labelled_rows()
        is_new, folds = self.is_new, None
        for reason in [] if is_new else rows.left_out:  # before the split, which a few new tasks are too few for
            rank_zero_only(log.warning)(reason)
        if is_new or self.members > 1:
            split = np.full(len(rows.y), TRAIN)
            folds = None if is_new else task_folds(rows, self.members, self.seed)
        else:
            split = split_rows(rows, self.split, held_out=self.held_out, seed=self.seed, unseen=self._unseen(rows))
        encoder, x, columns = self._encoded(rows, split == TRAIN)
        outcomes, exact = getattr(encoder, "outcomes", None), rows.y[(split == TRAIN) & ~rows.censoring.any(1)]
        if not len(exact):
            raise InputError(f"every training value of {self.target!r} is a limit: some must be measured values")
        resolution = None if outcomes else target_resolution(exact[usual(torch.from_numpy(exact)).numpy()])
        if not is_new:  # it was read as the training table first
            rank_zero_only(log.info)("\n  ".join([*self._describe(rows, split, resolution), *columns]))
        origin = f"{self.path or 'data in memory'}: {len(x):,} rows"
        (values, row), further = stack(rows, x, outcomes), [] if folds is None else [folds.numpy()]
        is_plain = outcomes is None and values.censoring is None
        digest = fingerprint(
            x.numpy(), values.y.numpy(), rows.task, split, *further, *([] if is_plain else [rows.censoring])
        )
        # Several or censored targets are drawn as row numbers, and looked up afterwards.
        x, y = (x, values.y) if is_plain else (x.flatten(1)[:, :0], torch.arange(len(x)).double())
        encoded = Rows(x, y, encoder, origin, digest, self.target, resolution)
        if self.split == "row":
            splits = encoded.single_task(*(torch.from_numpy(np.flatnonzero(split == part)) for part in range(3)))
        else:
            splits = encoded.splits(*self._episodes(encoded, rows, split))
        if not is_plain:
            splits = look_up(splits, values, outcomes, torch.from_numpy(~np.isnan(rows.targets)))
        task, training = (torch.from_numpy(part)[row] for part in (rows.task, (split == TRAIN) & (not is_new)))
        places = rows.frame.index[row.numpy()]
        table = TableRows(
            values.x, values.y, task, training, rows.task_names, places, folds, self.time_column, values.censoring
        )
        bounds = (-math.inf, math.inf) if outcomes else self.bounds  # each outcome keeps its own
        splits.forecast_time = time_feature(encoder, self.time_column) if self.split == "time" else None
        return replace(splits, task_column=self.task_column, bounds=bounds, period=self.period, table=table)

    def _unseen(self, rows: LabelledRows) -> np.ndarray:
        return np.ones(len(rows.task), bool) if self.seen_tasks is None else ~self.seen_tasks[rows.task]

    def _episodes(
        self, encoded: Rows, rows: LabelledRows, split: np.ndarray
    ) -> tuple[Sampler, EvaluationSet, dict[str, EvaluationSet]]:
        few = min(self.support, 10, int(np.median(rows.sizes[rows.sizes > 1])) // 2) if rows.sizes.max() > 1 else 0
        scored = few if self.time_column is None or self.members > 1 else self.support
        support, few = (scored, few) if self.test_support is None else (self.test_support,) * 2
        cut = Episodic(rows, encoded.x, encoded.y, self.time_column, support, max(self.query, 1), self.seed)
        if (split == TRAIN).all():
            everything = self._unseen(rows)
            validation = cut.scored(cut.whole_tasks(chosen=everything), self.validation_tasks)
            test = {"heldout": cut.every_task(everything, self.test_tasks)}
            test |= cut.later_rows(everything, self.test_tasks, few)
            return cut.whole_tasks().varying(self.min_support), validation, test
        validation = cut.scored(cut.part(split == VALIDATION), self.validation_tasks)
        test = {"heldout": cut.scored(cut.part(split == TEST), self.test_tasks)}
        test |= cut.later_rows(split == TEST, self.test_tasks, few) if self.split == "task" else {}
        return cut.part(split == TRAIN, training=True), validation, test

    def _encoded(self, rows: LabelledRows, training: np.ndarray) -> tuple[Encoder, Tensor, list[str]]:
        if isinstance(trained := self.trained_encoder, TableEncoder):
            return trained, trained.encode(rows.frame), trained.describe()
        encoder, x, columns = self.encode(rows, training)
        if isinstance(encoder, TableEncoder):
            encoder.target_format = rows.formats[0]
        elif len(self.targets) > 1:
            raise InputError("several targets need a Table, and not arrays")
        return encoder, x, columns

    def encode(self, rows: LabelledRows, training: np.ndarray) -> tuple[Encoder, Tensor, list[str]]:
        """An encoder fitted on the training rows, all rows encoded, and a line about each column."""
        encoder = self.inputs.fit_encoder(rows, training, self.options)
        if len(self.targets) > 1:
            known = (rows.targets[training], rows.task[training])
            encoder.outcomes = Outcomes.fit(self.targets, rows.formats, len(encoder.names), *known, self.bounds)
        if not encoder.columns:
            reasons = "; ".join(encoder.describe()) or "it has no other columns"
            raise InputError(f"{source(rows.frame)} has no input to predict {self.target!r} from ({reasons}).")
        width = len(encoder.names) + sum(block["width"] for block in encoder.blocks)
        check_memory(8 * rows.targets.size * width, "Use fewer rows, or list columns under `ignore`")
        return encoder, encoder.encode(rows.frame), encoder.describe()

    def _labelled_rows(self) -> LabelledRows:
        if self.path is None and self.frame is None:
            raise InputError(
                "name the table with --data.path, its target with --data.target, and any --data.task_column"
            )
        expected = [name for name in (*self.targets, self.task_column, self.time_column) if name]
        if len(set(map(name_key, expected))) < len(expected):
            raise InputError("data.target, data.task_column and data.time_column must be different columns")
        reading = {"file_column": self.task_column, "sheet": self.sheet, "encoding": self.encoding}
        frame = self.frame if self.path is None else read_table(self.path, expected=expected, **reading)
        self.options = self.options.settled_by(frame)  # the target, too, may show the decimal mark
        rows = labelled_rows(
            frame,
            targets=self.targets,
            task_column=self.task_column,
            time_column=self.time_column,
            options=self.options,
        )
        if self.bounds is not None:
            rows = within_bounds(rows, self.targets, self.bounds)
        if self.period is not None:
            rows = replace(rows, targets=rows.targets % self.period)
        if self.split == "time":  # copies share their time, and so their side
            return rows
        return with_copies_found(rows, self.inputs.labels(rows.frame, self.options), tasks=self.split == "task")

    def _describe(self, rows: LabelledRows, split: np.ndarray, resolution: float | None) -> list[str]:
        sizes = rows.sizes
        tasks = (
            f"in {len(sizes):,} tasks of {sizes.min():,} to {sizes.max():,} rows ({listing(rows.task_names[:3])}, …)"
        )
        train, validation, test = (f"{(split == part).sum():,}" for part in (TRAIN, VALIDATION, TEST))
        division = f"Split by {self.split}: {train} rows to train, {validation} to validate and {test} to test."
        if self.members > 1:
            division = f"Every task trains. Each of {self.members} members holds some out, and is scored on those."
        return [
            f"Read {len(split):,} rows {tasks if self.task_column else 'with no task column'}.",
            *([division] if self.trained_encoder is None else []),
            *describe_targets(rows, self.targets, resolution),
        ]
