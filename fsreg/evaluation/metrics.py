"""Scores of a predictive distribution on query points: each task's, and their summary over tasks."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self, TypedDict

import torch
from torch import Tensor

from fsreg.distributions import Predictive, unwrap
from fsreg.distributions.transformed import Angle, circular_mean, wrapped
from fsreg.episodes import Episodes, Points
from fsreg.inputs.schema import Schema

LEVELS = [step / 20 for step in range(1, 20)]
"""The quantile levels at which calibration is measured."""

_MAX_JOINT_POINTS = 2000
_CENSORED_LEVELS = 32


class Estimate(TypedDict):
    mean: float
    sem: float | None


def score_tasks(
    distribution: Predictive,
    query: Points,
    schema: Schema,
    *,
    unit: float,
    costly: Collection[str] = (),
    standardized: bool = False,
) -> dict[str, Tensor]:
    """Each task's scores, `(tasks,)`, for a `distribution` in the data's own units.

    Args:
        unit: Errors and densities are reported in multiples of this.
        costly: Which of the costly scores to add, `crps` and `joint_nll`.
        standardized: Whether to add `mrae` and `standardized_nll`, which are relative to the training targets' spread.
    """
    by_point = score_points(distribution, query, schema, unit, "crps" in costly, standardized)
    scores = {name: query.average(values) for name, values in by_point.items()}
    if "joint_nll" in costly and distribution.has_joint and query.size <= _MAX_JOINT_POINTS and query.censoring is None:
        joint = distribution.joint_log_prob(query.continuous_y.double(), query.mask)
        scores["joint_nll"] = -joint / query.count - math.log(unit)
    return scores


def score_points(
    distribution: Predictive, query: Points, schema: Schema, unit: float, crps: bool, standardized: bool = False
) -> dict[str, Tensor]:
    """Each point's scores, `(tasks, points)`."""
    y, continuous_y = query.y.double(), query.continuous_y.double()
    by_point = {"crps": distribution.crps(y) / unit} if crps and distribution.has_density else {}
    error = distribution.mean - y
    if schema.period is not None and isinstance(unwrap(distribution)[0], Angle):
        error = wrapped(error, schema.period)
    by_point["mse"] = (error / unit) ** 2
    if schema.period is not None:
        by_point["angular_error"] = (
            360 * wrapped((circular_mean(distribution, schema.period) - y) / schema.period, 1).abs()
        )
    if standardized:
        by_point["mrae"] = error.abs() / (y - schema.y_mean).abs().clamp(min=1e-6 * schema.y_std)
    if distribution.has_density:
        by_point["nll"] = -distribution.log_prob(continuous_y) - math.log(unit)
        if standardized:
            by_point["standardized_nll"] = by_point["nll"] + math.log(unit / schema.y_std)
        position = distribution.position(continuous_y)
        by_point["coverage_90"] = ((position - 0.5).abs() <= 0.45).double()
        by_point |= {f"below_{level}": (position <= level).double() for level in LEVELS}
    return by_point if query.censoring is None else _where_censored(distribution, y, query.censoring, unit, by_point)


def _where_censored(
    distribution: Predictive, y: Tensor, sides: Tensor, unit: float, exact: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Each point's scores, where those of a limit count only what is known: on which side of it the target lies."""

    def excess(values: Tensor) -> Tensor:
        return (sides * (y - values)).clamp(min=0) / unit

    scores = {"mse": excess(distribution.mean).square()}
    if distribution.has_density:
        below = distribution.cdf(y)
        mass = below.where(sides < 0, 1 - below).clamp(min=1e-15)
        start = (1 - mass).where(sides > 0, 0)

        def share_below(level: float) -> Tensor:
            return ((level - start) / mass).clamp(0, 1)

        scores |= {"nll": -mass.log(), "coverage_90": share_below(0.95) - share_below(0.05)}
        scores |= {f"below_{level}": share_below(level) for level in LEVELS}
    if "crps" in exact:
        levels = (torch.arange(_CENSORED_LEVELS).to(y).view(-1, 1, 1) + 0.5) / _CENSORED_LEVELS
        scores["crps"] = 2 * (excess(distribution.quantile(levels)) * levels.where(sides > 0, 1 - levels)).mean(0)
    return {name: values.where(sides != 0, exact[name]) for name, values in scores.items()}


@dataclass
class TaskScores:
    """The scores of every task in an evaluation set, each `(tasks,)`, beside its `group` and `support` size."""

    columns: dict[str, Tensor]

    @classmethod
    def of(cls, episodes: Episodes, scores: dict[str, Tensor]) -> Self:
        assert episodes.index is not None
        group = episodes.index if episodes.group is None else episodes.group
        index = episodes.index.cpu().where(
            episodes.query.present.any(1).cpu() | (episodes.query.size == 0), -1
        )  # all gaps
        columns = {"task": index, "group": group, "support": episodes.support.present.sum(-1)} | scores
        return cls({name: values.double().cpu() for name, values in columns.items()})

    @classmethod
    def gather(cls, batches: list[Self]) -> Self:
        """The scores of all batches on all ranks, each task once and in order."""
        if torch.distributed.is_initialized():
            by_rank = [batches] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(by_rank, batches)
            batches = [batch for own in by_rank for batch in own]
        return cls.join(batches)

    @classmethod
    def join(cls, batches: list[Self]) -> Self:
        columns = {name: torch.cat([batch.columns[name] for batch in batches]) for name in batches[0].columns}
        order = columns["task"].argsort()[int((columns["task"] < 0).sum()) :]
        return cls({name: values[order] for name, values in columns.items()})

    @property
    def calibration(self) -> Tensor | None:
        """The share of each task's targets below each of `LEVELS`' quantiles, `(tasks, levels)`."""
        shares = [values for name, values in self.columns.items() if name.startswith("below_")]
        return torch.stack(shares, 1) if shares else None

    @property
    def table(self) -> dict[str, Tensor]:
        return {name: values for name, values in self.columns.items() if not name.startswith("below_")}

    def sizes(self) -> dict[str, int]:
        """How many episodes were scored, of how many different tasks, and their largest and smallest support."""
        support, tasks = self.columns["support"], self.columns["group"].unique()
        return {
            "tasks": len(support),
            "distinct_tasks": len(tasks),
            "support": int(support.max()),
            "min_support": int(support.min()),
        }

    def summary(self) -> dict[str, Estimate]:
        scores = {name: values for name, values in self.table.items() if name not in ("task", "group", "support")}
        if (shares := self.calibration) is not None:
            # A task has too few points for a curve of its own. These terms average to the pooled curve's error.
            gaps = shares - torch.tensor(LEVELS)
            scores["calibration_error"] = (gaps * gaps.mean(0).sign()).mean(1)
        return {name: estimate(values, self.columns["group"]) for name, values in scores.items()}


def estimate(values: Tensor, groups: Tensor | None = None) -> Estimate:
    """The mean of `values`, and its standard error over `groups`, whose members are not independent."""
    members = torch.arange(len(values)) if groups is None else groups.unique(return_inverse=True)[1]
    count, mean = int(members.max()) + 1, values.mean()
    deviations = values.new_zeros(count).index_add(0, members, values - mean) / len(values)
    sem = math.sqrt(deviations.square().sum() * count / (count - 1)) if count > 1 else None
    return {"mean": mean.item(), "sem": sem}
