"""A table's model against simple ones, on the same episodes."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from fsreg.distributions import Affine, Gaussian, Predictive
from fsreg.episodes import Episodes, Points
from fsreg.evaluation.baselines import MixedModel, support_mean
from fsreg.evaluation.metrics import TaskScores, estimate, score_points, score_tasks
from fsreg.evaluation.table_rows import TableRows
from fsreg.evaluation.text import BASELINES
from fsreg.inference.model import TrainedModel
from fsreg.inputs.ranges import column_features, time_feature

Method = Callable[[Episodes], Predictive]

_MOST_ROWS = 100_000
_FEWEST_TO_TELL = 5  # tasks, or rows of a table without tasks


def baselines(model: TrainedModel, table: TableRows, errors: Tensor, outcome: int = 0) -> dict[str, Method]:
    """Each of `BASELINES` that applies. Like the model's members, none is fitted to a task that it predicts.

    Of several targets, the simple models see only the `outcome` that they predict, after its warp.
    They never see the rows at the positions `errors`: one typo would cripple them, and so flatter the model.
    """
    methods: dict[str, Method] = {}
    if model.posterior is None:
        methods["no_support"] = lambda e: model.held_out(replace(e, support=e.support.columns(slice(0))))
    schema, outcomes = model.schema, model.schema.outcomes
    usable = table.training.index_fill(0, errors, False)
    rows = (usable if outcomes is None else usable & (outcomes.of(table.x) == outcome)).nonzero()[:, 0]
    folds = 2 if table.folds is None else len(table.folds[table.task[rows]].unique())
    if not len(rows) or folds < 2 or schema.period is not None:
        return methods
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    placed = column_features(schema.encoder) if len(schema.shape) == 1 else []
    linear = torch.tensor([i for _, at in placed for i in range(at.start, at.stop)]).long()
    time = time_feature(schema.encoder, table.time_column) if placed else None
    slope = None if time is None else linear.tolist().index(time)
    x_mean, x_scale = (torch.tensor(values, dtype=torch.float64)[linear] for values in (schema.x_mean, schema.x_scale))

    def standardized(points: Points, sound: Tensor) -> Points:
        x = (points.x.flatten(sound.dim())[..., linear] - x_mean) * x_scale
        y = (model.standardizer.as_one(points) - schema.y_mean) / schema.y_std
        mask = sound if outcomes is None else sound & (outcomes.of(points.x) == outcome)
        return Points(x.where(sound[..., None], 0), y, mask)

    training = standardized(Points(table.x[rows], table.y[rows]), usable[rows])
    x, y, task = training.x, training.y, table.task[rows]
    fold = torch.full_like(task, -1) if table.folds is None else table.folds[task]
    mixed = [
        MixedModel.fit(x[fold != k], y[fold != k], task[fold != k], slope) for k in range(max(int(fold.max()), 0) + 1)
    ]
    sizes = task.bincount()
    within = (y - (task.bincount(y) / sizes)[task]).square().sum() / max(len(y) - int(sizes.count_nonzero()), 1)

    def mixed_model(episodes: Episodes) -> Gaussian:
        own = (
            torch.zeros(episodes.tasks).long() if episodes.fold is None else episodes.fold,
            torch.arange(episodes.tasks),
        )
        each = [one.predict(episodes) for one in mixed]
        return Gaussian(torch.stack([one.mean for one in each])[own], torch.stack([one.variance for one in each])[own])

    def in_own_units(predict: Method) -> Method:
        def method(episodes: Episodes) -> Predictive:
            support, query = (
                standardized(points, _is_sound(points, episodes.group, table, errors))
                for points in (episodes.support, episodes.query)
            )
            predicted = Affine(predict(replace(episodes, support=support, query=query)), schema.y_mean, schema.y_std)
            return predicted if outcomes is None else outcomes.to_user(episodes.query.x, predicted)

        return method

    simple: dict[str, Method] = {
        "support_mean": lambda e: support_mean(e, max(within.item(), 1e-12)),
        "mixed_model": mixed_model,
    }
    methods |= {name: in_own_units(method) for name, method in simple.items()}
    return {name: methods[name] for name in BASELINES if name in methods}


def _is_sound(points: Points, task: Tensor | None, table: TableRows, errors: Tensor) -> Tensor:
    """Which `points` are not the table's rows at `errors`. They hold no positions, so are told by their values."""

    def keys(task: Tensor, x: Tensor, y: Tensor) -> pd.MultiIndex:
        parts = (task.expand_as(y), y, *x.flatten(y.dim()).aminmax(dim=-1))
        return pd.MultiIndex.from_arrays([part.flatten().double().numpy() for part in parts])

    if not len(errors):
        return points.present
    own = keys(torch.zeros(1) if task is None else task[:, None], points.x, points.y)
    wrong = own.isin(keys(table.task[errors], table.x[errors], table.y[errors]))
    return points.present & ~torch.from_numpy(wrong).view_as(points.y)


def score_method(method: Method, batches: Iterable[Episodes], model: TrainedModel) -> TaskScores:
    scores = [(e, score_tasks(method(e), e.query, model.schema, unit=1.0, costly=["crps"])) for e in batches]
    return TaskScores.join([TaskScores.of(*pair) for pair in scores])


def score_rows(method: Method, episode: Episodes, model: TrainedModel) -> TaskScores:
    """The scores of a table without tasks, whose rows take the place of tasks."""
    scores = score_points(method(episode), episode.query, model.schema, 1.0, crps=True)
    columns = {name: values.cpu()[episode.query.present] for name, values in scores.items()}
    return TaskScores(columns | {"group": torch.arange(len(columns["mse"]))})


def verdict(own: TaskScores, others: dict[str, TaskScores]) -> str:
    """One sentence on whether the model beat the best of the others, by their difference on each task."""
    score, groups = "crps" if "crps" in own.columns else "mse", own.columns["group"]
    name, best = min(others.items(), key=lambda other: other[1].columns[score].mean().item())
    gain = estimate((best.columns[score] - own.columns[score]) / best.columns[score].mean(), groups)
    size, side = abs(gain["mean"]), "lower" if gain["mean"] > 0 else "higher"
    error = "" if gain["sem"] is None else f" ± {gain['sem']:.1%}"
    detail = f"{score.upper()} is {size:.1%}{error} {side} than that of"
    if len(others) == 1:
        return f"fsreg's {detail} {BASELINES[name]}. No other simple model applies here."
    outcome = "ties with" if size <= 2 * (gain["sem"] or 0) else "beats" if gain["mean"] > 0 else "loses to"
    if len(groups.unique()) < _FEWEST_TO_TELL:
        return f"Too little is held out to tell whether fsreg is better: its {detail} the best, {BASELINES[name]}."
    return f"fsreg {outcome} the simple models: its {detail} the best of them, {BASELINES[name]}."
