"""Scores of a predictive distribution on query points: each task's, and their summary over tasks."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self, TypedDict

import torch
from torch import Tensor

from fsreg.distributions import Predictive
from fsreg.episodes import Episodes, Points
from fsreg.inputs.schema import Schema

LEVELS = [step / 20 for step in range(1, 20)]
"""The quantile levels at which calibration is measured."""

_MAX_JOINT_POINTS = 2000
_CIRCLE_POINTS = 64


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
    y, continuous_y = query.y.double(), query.continuous_y.double()
    by_point = {"crps": distribution.crps(y) / unit} if "crps" in costly and distribution.has_density else {}
    error = distribution.mean - y
    by_point["mse"] = (error / unit) ** 2
    if schema.period is not None:
        turns = (circular_mean(distribution, schema.period) - y) / schema.period
        by_point["angular_error"] = 360 * ((turns + 0.5) % 1 - 0.5).abs()
    if standardized:
        by_point["mrae"] = error.abs() / (y - schema.y_mean).abs().clamp(min=1e-6 * schema.y_std)
    if distribution.has_density:
        by_point["nll"] = -distribution.log_prob(continuous_y) - math.log(unit)
        if standardized:
            by_point["standardized_nll"] = by_point["nll"] + math.log(unit / schema.y_std)
        position = distribution.position(continuous_y)
        by_point["coverage_90"] = ((position - 0.5).abs() <= 0.45).double()
        by_point |= {f"below_{level}": (position <= level).double() for level in LEVELS}
    scores = {name: query.average(values) for name, values in by_point.items()}
    if "joint_nll" in costly and distribution.has_joint and query.size <= _MAX_JOINT_POINTS:
        scores["joint_nll"] = -distribution.joint_log_prob(continuous_y, query.mask) / query.count - math.log(unit)
    return scores


def circular_mean(distribution: Predictive, period: float) -> Tensor:
    """The direction of the mean point on the circle. The plain mean of 1° and 359° is on the wrong side."""
    mean = distribution.mean
    if not distribution.has_density:
        return mean
    levels = (torch.arange(_CIRCLE_POINTS).to(mean).view(-1, 1, 1) + 0.5) / _CIRCLE_POINTS
    angles = (distribution.quantile(levels) - mean) * (math.tau / period)
    return mean + torch.atan2(angles.sin().sum(0), angles.cos().sum(0)) * (period / math.tau)


@dataclass
class TaskScores:
    """The scores of every task in an evaluation set, each `(tasks,)`, beside its `group` and `support` size."""

    columns: dict[str, Tensor]

    @classmethod
    def of(cls, episodes: Episodes, scores: dict[str, Tensor]) -> Self:
        assert episodes.index is not None
        group = episodes.index if episodes.group is None else episodes.group
        columns = {"task": episodes.index, "group": group, "support": episodes.support.present.sum(-1)} | scores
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
