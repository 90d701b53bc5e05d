"""Several targets as one: their values are stacked as rows, with the outcome as an input."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fsreg.distributions import Affine, Bounded, PointEstimate, Predictive
from fsreg.distributions.transformed import Sinh
from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.inputs.constants import is_constant
from fsreg.inputs.targets import infer_bounds, usual
from fsreg.nn.warps.box_cox import likeness_of_tasks
from fsreg.tables.formats import ColumnFormat
from fsreg.tables.rows import LabelledRows

_LINEAR = 1e3  # times the largest value: a threshold at which asinh is a straight line


@dataclass
class Outcomes:
    """Each target's own warp, units and bounds. The model sees (asinh(y / threshold) − shift) / scale.

    Attributes:
        formats: How the training table wrote each target.
        start: The position of the first outcome's flag in an encoded row.
        warps: For each target: the threshold, the ends of the range in which the warp bends, the shift and scale,
            and the lowest and highest possible value.
    """

    names: list[str]
    formats: list[ColumnFormat]
    start: int
    warps: list[list[float]]

    @classmethod
    def fit(
        cls,
        names: list[str],
        formats: list[ColumnFormat],
        start: int,
        y: np.ndarray,
        task: np.ndarray,
        bounds: tuple[float, float] | None,
    ) -> Self:
        """From the training rows' targets, `(rows, targets)` with NaN at gaps, and their tasks."""
        warps = []
        for name, column in zip(names, y.T, strict=True):
            if (known := ~np.isnan(column)).sum() < 2 or is_constant(column[known]):
                raise InputError(f"the target {name!r} does not vary in the training rows: there is nothing to learn")
            values = torch.from_numpy(column[known])
            warps.append(_fit_warp(values[kept := usual(values)], torch.from_numpy(task[known])[kept], bounds))
        return cls(names, formats, start, warps)

    def of(self, x: Tensor) -> Tensor:
        """The outcome of each encoded row."""
        return x[..., self.start : self.start + len(self.names)].argmax(-1)

    def select(self, x: Tensor, outcome: Tensor | int) -> Tensor:
        """The encoded rows, made to ask for another outcome."""
        x = x.clone()
        x[..., self.start : self.start + len(self.names)] = torch.eye(len(self.names))[outcome].to(x)
        return x

    def _warps(self, x: Tensor) -> tuple[Tensor, ...]:
        return torch.tensor(self.warps, dtype=torch.float64, device=x.device)[self.of(x)].unbind(-1)

    def spread(self, x: Tensor) -> float:
        """About a standard deviation of the outcome that one encoded row asks for."""
        threshold, _, _, shift, scale, *_ = self._warps(x)
        return (threshold * shift.cosh() * scale).item()

    def to_model(self, x: Tensor, y: Tensor) -> Tensor:
        threshold, low, high, shift, scale, *_ = self._warps(x)
        return (Sinh.inverse(y.double(), threshold, low, high) - shift) / scale

    def to_user(self, x: Tensor, distribution: Predictive) -> Predictive:
        threshold, low, high, shift, scale, *bounds = self._warps(x)
        warped = Affine(distribution, shift, scale)
        if not distribution.has_density:
            return PointEstimate(Sinh.forward(warped.mean, threshold, low, high).clamp(*bounds))
        return Bounded(Sinh(warped, threshold, low, high), bounds[0], bounds[1])


def stack(rows: LabelledRows, x: Tensor, outcomes: Outcomes | None) -> tuple[Points, Tensor]:
    """Each target value of the encoded rows `x` as a point `(values, ...)`, and the position of its row."""
    row, outcome = torch.from_numpy(~np.isnan(rows.targets)).nonzero().unbind(1)
    censoring = torch.from_numpy(rows.censoring)[row, outcome].to(torch.int8) if rows.censoring.any() else None
    x = x if outcomes is None else outcomes.select(x[row], outcome)
    return Points(x, torch.from_numpy(rows.targets)[row, outcome], censoring=censoring), row


def _fit_warp(y: Tensor, task: Tensor, bounds: tuple[float, float] | None) -> list[float]:
    """Of a straight line and a few logarithms, the warp under which the tasks look most alike in their spread."""

    def log_likelihood(threshold: float) -> float:
        u = (y / threshold).asinh()
        return likeness_of_tasks(u, -(threshold * u.cosh()).log(), task)

    thresholds = [_LINEAR * y.abs().max().item()]
    if y.min() >= 0:
        thresholds += np.quantile(y[y > 0].numpy(), [0.02, 0.2, 0.5, 0.9]).tolist()
    u = (y / (threshold := max(thresholds, key=log_likelihood))).asinh()
    low, high = bounds or (0.0 if y.min() >= 0 else -math.inf, infer_bounds(y)[1])
    return [threshold, u.min().item(), u.max().item(), u.mean().item(), u.std().item(), low, high]
