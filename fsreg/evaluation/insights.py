"""What a table's model says about the table: how many rows a task needs, which inputs matter, and how."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from fsreg.distributions.transformed import wrapped
from fsreg.episodes import Episodes, Points
from fsreg.evaluation.comparison import Method, score_method
from fsreg.evaluation.metrics import Estimate, estimate
from fsreg.evaluation.table_rows import TableRows
from fsreg.inference.model import TrainedModel
from fsreg.inputs.categories import CategoryColumn
from fsreg.inputs.columns import Column
from fsreg.inputs.numbers import DateColumn, NumberColumn
from fsreg.inputs.ranges import column_blocks, column_features
from fsreg.pieces import in_pieces

_SHUFFLED_EPISODES = 800  # over all columns
_FEWEST_EPISODES, _MOST_COLUMNS = 16, 100
_EFFECT_EPISODES, _EFFECT_STEPS = 48, 12


def importance(model: TrainedModel, table: TableRows, episodes: Episodes) -> dict[str, Any]:
    """For each column, the rise in the held-out error when its values are another task's, as a share of that error."""
    placed = column_features(model.schema.encoder)
    if len(placed) > _MOST_COLUMNS:  # those that follow the target most
        scale = torch.tensor(model.schema.x_scale)
        strength = ((table.y - table.y.mean()) @ table.x[:, : len(scale)].double() * scale).abs()
        placed = sorted(placed, key=lambda pair: -strength[pair[1]].max())[:_MOST_COLUMNS]
    episodes = episodes.select(slice(max(_FEWEST_EPISODES, _SHUFFLED_EPISODES // len(placed))))
    generator, sizes = Generator().manual_seed(0), table.task.bincount()
    donor = torch.randint(len(sizes), (episodes.tasks, 1), generator=generator)

    def donated(points: Points) -> Tensor:
        return table.x[
            (sizes.cumsum(0) - sizes)[donor] + (torch.rand(points.y.shape, generator=generator) * sizes[donor]).long()
        ]

    parts = {name: (part, donated(part)) for name, part in (("support", episodes.support), ("query", episodes.query))}
    taken = torch.zeros(len(placed) + 1, 1, 1, table.x.shape[1], dtype=torch.bool)
    blocks = column_blocks(model.schema.encoder)
    for row, (column, place) in zip(taken[1:], placed, strict=True):
        row[..., place] = row[..., blocks.get(column.name, place)] = True

    def errors_with(taken: Tensor) -> Tensor:
        copies = episodes.map(lambda part: part.repeat(len(taken), *[1] * (part.dim() - 1)))
        for name, (points, other) in parts.items():
            getattr(copies, name).x = other.where(taken, points.x).flatten(0, 1)
        error, period = model.held_out(copies).median - copies.query.y, model.schema.period
        return copies.query.average((wrapped(error, period) if period else error).abs()).view(len(taken), -1)

    base, *errors = in_pieces(errors_with, taken, numbers_each=sum(points.x.numel() for points, _ in parts.values()))
    rises = [estimate((error - base) / base.mean().clamp(min=1e-300), episodes.group) for error in errors]
    return dict(
        sorted(zip((column.name for column, _ in placed), rises, strict=True), key=lambda pair: -pair[1]["mean"])
    )


def effects(model: TrainedModel, table: TableRows, episodes: Episodes, names: list[str]) -> dict[str, Any]:
    """For each named number, date or category: the median prediction at its `values`, averaged over rows of the table.

    It is that of a task with no support, or in single-task regression that of the task itself.
    """
    rows, adapted, result = episodes.query.x[episodes.query.present], model.adapt(), {}
    rows = rows[:: 1 + len(rows) // _EFFECT_EPISODES]
    placed = {column.name: (column, place) for column, place in column_features(model.schema.encoder)}
    for name in names:
        column, place = placed[name]
        values, features = typical_values(column, table.x[:, place])
        x = rows.repeat(len(features), 1, 1)
        x[..., place] = features[:, None]
        median = adapted.distribution(x.flatten(0, 1)[None]).median.view(len(features), -1).mean(1)
        result[name] = {"values": values, "median": median.tolist()}
    return result


def typical_values(column: Column, features: Tensor) -> tuple[list[Any], Tensor]:
    """A column's commonest categories, or values that span it, as the user writes them and as features."""
    if isinstance(column, CategoryColumn):
        commonest = features.sum(0).argsort(descending=True, stable=True)[:_EFFECT_STEPS].sort().values
        return [column.levels[level] for level in commonest], torch.eye(len(column.levels)).double()[commonest]
    assert isinstance(column, NumberColumn)
    values = np.unique(
        np.quantile(raw_values(column, features), np.linspace(0.01, 0.99, _EFFECT_STEPS), method="nearest")
    )
    written = pd.to_datetime(values, unit="D").round("s").astype(str) if isinstance(column, DateColumn) else values
    return written.tolist(), torch.from_numpy(column.expand(values, 0 * values, np))


def raw_values(column: NumberColumn, features: Tensor) -> np.ndarray:
    """The numbers, or the days since 1970, that a column's `features` were made from."""
    first = features[..., 0].double().numpy()
    return np.sinh(first) * column.log_threshold if column.log_threshold else first


def support_sizes(model: TrainedModel, methods: dict[str, Method], episodes: Episodes) -> dict[str, Any]:
    """Each method's error on the same queries, as their supports grow from none to all of their rows."""
    each = len(model.schema.outcomes.names) if model.schema.outcomes else 1  # values in a row
    most = episodes.support.size // each
    sizes = sorted({0, *(round(most ** (step / 4)) for step in range(5))})
    curves: dict[str, list[Estimate]] = {name: [] for name in methods}
    for size in sizes:
        smaller = replace(episodes, support=episodes.support.columns(slice(size * each)))
        scores = {name: score_method(method, [smaller], model).columns for name, method in methods.items()}
        score = "crps" if "crps" in scores["fsreg"] else "mse"
        for name, columns in scores.items():
            curves[name].append(estimate(columns[score], columns["group"]))
    return {"score": score, "support": sizes, "methods": curves}
