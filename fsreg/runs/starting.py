"""Making data ready for a run that starts from a trained model, so that its held-out scores stay honest."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import Tensor

from fsreg.datamodules.base import EpisodicData
from fsreg.datamodules.table import Table
from fsreg.datamodules.task_hashes import was_trained_on
from fsreg.errors import InputError
from fsreg.inputs.widening import known_features, widen_encoder
from fsreg.models.transfer import StartingModel
from fsreg.runs.held_out import may_have_trained_on

_FEWEST_NEW_TASKS = 3
_CAUTION = "These scores may flatter: the model that this one started from {} trained on rows that are held out here."


def prepare(start: StartingModel, data: EpisodicData) -> dict[str, Any]:
    """Give `data` the starting model's encoder, widened, and keep it from scoring that model's tasks.

    Returns:
        A checkpoint's `started_from`: the hashes of those `tasks`, or a `caution` where they cannot be kept out.
    """
    record, tasks = start.config.get("started_from", {}), start.schema.trained_tasks
    with _unannounced(data):
        data.trained_encoder = widen_encoder(start.schema.encoder, data.folds()[0].schema.encoder)
        leave_unscored(data, record.get("tasks"))
        data.forget()
        known_features(start.schema, data.folds()[0].schema)
        if not any(may_have_trained_on(start.schema, start.config, fold) for fold in data.folds()):
            return record
        if tasks is None or data.trained_tasks() is None:
            return record | {"caution": _CAUTION.format("may have")}
        if isinstance(data, Table) and data.split == "task":
            if lacking := leave_unscored(data, tasks):
                raise InputError(
                    f"the starting model has trained on these tasks, and scoring takes {lacking} more that it has not "
                    "seen. Add tasks, or train without --init_from"
                )
            return record | {"tasks": tasks}
        assert data.splits.table is not None
        is_known = was_trained_on(data.splits.table, start.schema).any()
        return record | ({"caution": _CAUTION.format("knows these tasks, and may have")} if is_known else {})


def leave_unscored(data: EpisodicData, tasks: Tensor | None) -> int:
    """Keep the tasks with these hashes out of a table's scores. If too few are left, return how many more it takes."""
    if tasks is None or not (isinstance(data, Table) and data.split == "task"):
        return 0
    with _unannounced(data):
        table = data.splits.table
        assert table is not None
        seen = was_trained_on(table, replace(data.schema, trained_tasks=tasks))
    lacking = max(0, _FEWEST_NEW_TASKS - int((table.task.bincount()[~seen] > 1).sum()))
    data.seen_tasks = None if lacking else seen
    return lacking


def caution(started_from: dict[str, Any]) -> dict[str, str]:
    """What `results.json` says of the starting model, if anything."""
    return {"caution": started_from["caution"]} if "caution" in started_from else {}


@contextmanager
def _unannounced(data: EpisodicData) -> Iterator[None]:
    """Read the data in silence, and forget it. It describes itself when it is read for good."""
    logger = logging.getLogger("fsreg")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
        data.forget()
