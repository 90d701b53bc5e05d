"""Choosing the next experiments of one task, by their expected improvement and by what did well in other tasks."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.inference.prediction import Adapted
from fsreg.inference.tables import AdaptedTable, refuse_taken
from fsreg.inputs.labels import check_one_task
from fsreg.pieces import in_pieces
from fsreg.tables.frames import as_frame
from fsreg.tables.names import column_position, source

Goal = Literal["max", "min"]

MAX_COUNT = 1000
_SHORTLIST = 4000
_DISAPPOINTING = 0.2  # the level of the outcome that a chosen experiment is imagined to have
_SAFE = 0.25  # the level of the quantile by which the other tasks rank the candidates
_TRUST = 60.0  # in that ranking, for one measured row and one standard deviation of the target
_GAINS = [0.0, *(2.0**power for power in range(-9, 4, 2))]  # in standard deviations of the target


@torch.no_grad()
def suggest(table: AdaptedTable, candidates: Any, goal: Goal, count: int, prefix: str) -> pd.DataFrame:
    """See `TrainedModel.suggest`."""
    candidates, sign = as_frame(candidates, table.expected), {"max": 1, "min": -1}.get(goal)
    if sign is None or not 1 <= count <= MAX_COUNT:
        raise InputError(
            f"the goal must be max or min, and the count from 1 to {MAX_COUNT:,}, not {goal!r} and {count}"
        )
    if table.model.posterior is not None and table.rows is None:
        raise InputError("a model of a single task needs the rows measured so far as its support: give its table")
    check_one_task(table.task_column, table.support, candidates)
    x, adapted = table.encoder.encode(candidates), table.condition((0 if len(table.names) else -1,))
    support = (
        table.values.map(lambda part: part[None]) if table.rows else Points(x[None, :0], torch.zeros(1, 0).double())
    )
    sought = torch.ones_like(support.present)
    if (outcomes := table.encoder.outcomes) is not None:
        outcome = column_position(pd.Index(outcomes.names), table.target, "The model's list of targets")
        x, sought = outcomes.select(x, outcome), outcomes.of(support.x) == outcome
    fresh = _unmeasured(support.x[0], x)
    if len(fresh) < count:
        raise InputError(f"{source(candidates)} has {len(fresh):,} different rows that are not measured: too few.")
    if support.size and (outliers := adapted.regressor.outliers(adapted.posterior)) is not None:
        sought &= outliers.cpu() <= 0.5
    best = (sign * support.y[sought]).max().item() if sought.any() else None
    chosen = fresh[_choose(table, adapted, support, x[fresh], sign, best, count)]
    prediction, rows = adapted.predict_encoded(x[chosen][None], batched=False), candidates.iloc[chosen]
    added = prediction.to_frame()
    chance: Any = np.nan
    if best is not None:  # a tie, as at a bound, does not beat it
        bar = np.nextafter(best + (adapted.schema.grid[2] / 2 if adapted.schema.grid else 0), np.inf)
        chance = _beyond(prediction.cdf(sign * bar), sign).cpu().numpy()
    added.insert(added.shape[1] - 1, "chance_to_beat_best", chance)
    refuse_taken(candidates, [prefix + name for name in added])
    return rows.assign(**{prefix + name: column.to_numpy() for name, column in added.items()})


def _unmeasured(measured: Tensor, x: Tensor) -> np.ndarray:
    """The positions of the candidates that repeat neither a measured row nor an earlier candidate."""
    rows = np.ascontiguousarray(torch.cat([measured, x]).flatten(1).float().numpy() + 0.0)
    repeats = pd.Index([row.tobytes() for row in rows]).duplicated()
    return np.flatnonzero(~repeats[len(measured) :])


def _choose(
    table: AdaptedTable, adapted: Adapted, support: Points, x: Tensor, sign: int, best: float | None, count: int
) -> list[int]:
    """Greedily. A later experiment only matters if the earlier ones disappoint, so it is chosen as if they had.

    Where the model is sure of the peak, that would only repeat it, so close neighbours are passed over too.
    """

    def standardized(rows: Tensor) -> Tensor:
        return table.model.standardizer.inputs(rows.to(adapted.device)).flatten(1).cpu()

    usual_distance = (2 * standardized(x[:: 1 + len(x) // _SHORTLIST]).var(0, correction=0).sum()).sqrt()
    chosen, left, radius = [], torch.arange(len(x)), usual_distance / max(count, 5)
    schema, prior = adapted.schema, table.model.condition(support.columns(slice(0)))
    spread = schema.y_std if schema.outcomes is None else schema.outcomes.spread(x[0])
    promise = _safe_value(prior, x, sign) / spread
    while True:
        if best is None:
            merit = _safe_value(adapted, x[left], sign) if support.size else promise
        else:  # a prior over where the optimum lies, which fades as rows are measured (πBO)
            merit = _improvement(adapted, x[left], sign, best, spread).log() + _TRUST / support.size * promise[left]
        chosen.append(int(left[merit.argmax()]))
        if len(chosen) == count:
            return chosen
        if len(left) > _SHORTLIST + count:  # drawn by rank, so that it holds more than one peak's neighbours
            weights = 1 / (1 + merit.argsort(descending=True).argsort().double())
            left = left[weights.multinomial(_SHORTLIST + count, generator=Generator().manual_seed(0)).sort().values]
        left, point = left[left != chosen[-1]], x[chosen[-1]][None, None]
        apart = (standardized(x[left]) - standardized(point[0])).norm(dim=1) > radius
        left = left[apart] if apart.sum() >= count - len(chosen) else left
        outcome = adapted.distribution(point).quantile(0.5 + sign * (_DISAPPOINTING - 0.5)).cpu()
        support = support.join(Points(point, outcome))
        adapted, best = table.model.condition(support), max(sign * outcome.item(), -np.inf if best is None else best)


def _safe_value(adapted: Adapted, x: Tensor, sign: int) -> Tensor:
    """The value of sign · y that each row reaches three times in four."""
    level = 0.5 + sign * (_SAFE - 0.5)
    return sign * in_pieces(lambda rows: adapted.distribution(rows[None]).quantile(level)[0].cpu(), x, numbers_each=32)


def _improvement(adapted: Adapted, x: Tensor, sign: int, best: float, spread: float) -> Tensor:
    """The expected improvement on `best`, ∫ P(sign · y > t) dt from there up."""
    gains = spread * torch.tensor([-1.0, *_GAINS], dtype=torch.float64)

    def improvement(rows: Tensor) -> Tensor:
        thresholds = sign * (best + gains.to(adapted.device))[:, None, None]
        near, *chances = _beyond(adapted.distribution(rows[None]).cdf(thresholds), sign)[:, 0].cpu()
        # Where nothing can beat the best, as at a bound, coming near it decides.
        return torch.trapezoid(torch.stack(chances), gains[1:], dim=0) + 1e-12 * gains[-1] * (near + 1e-30)

    return in_pieces(improvement, x, numbers_each=32)


def _beyond(cdf: Tensor, sign: int) -> Tensor:
    return 1 - cdf if sign > 0 else cdf
