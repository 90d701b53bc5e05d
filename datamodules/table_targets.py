"""The targets of a user's table: their stated bounds, and what a run says of them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from fsreg.errors import InputError
from fsreg.tables.names import find_column, quote_cell
from fsreg.tables.numbers import DURATION
from fsreg.tables.rows import LabelledRows

_MOST_OUTSIDE = 0.1  # of the rows; with more, the bounds are the likelier mistake


def checked_bounds(bounds: tuple[float | None, float | None] | None) -> tuple[float, float] | None:
    if bounds is None:
        return None
    if len(bounds) == 2:
        low, high = (
            side * math.inf if bound is None else float(bound) for side, bound in zip((-1, 1), bounds, strict=True)
        )
        if low < high:
            return low, high
    raise InputError(f"data.bounds must be the lowest and the highest target, such as [0, 100], and not {list(bounds)}")


def within_bounds(rows: LabelledRows, targets: Sequence[str], bounds: tuple[float, float]) -> LabelledRows:
    cells = (rows.targets < bounds[0]) | (rows.targets > bounds[1])
    column, outside = cells.sum(0).argmax(), np.asarray(cells.any(1))
    if not outside.any():
        return rows
    if outside.mean() > _MOST_OUTSIDE:
        cell = quote_cell(find_column(rows.frame, targets[column]), outside)
        raise InputError(f"{cell} is outside data.bounds, as are {outside.mean():.0%} of the rows. Check both.")
    return rows.without(outside, "for a target outside data.bounds")


def describe_targets(rows: LabelledRows, targets: Sequence[str], resolution: float | None) -> Iterator[str]:
    step = f", taken as rounded to {resolution:.3g}" if resolution else ""
    for name, y, sides, written in zip(targets, rows.targets.T, rows.censoring.T, rows.formats, strict=True):
        unit = f" {written.unit}".replace(DURATION, "seconds").rstrip()
        span = "empty" if np.isnan(y).all() else f"{np.nanmin(y):g} to {np.nanmax(y):g}{unit}"
        limits = f"; {np.count_nonzero(sides):,} are limits" if sides.any() else ""
        yield f"{name}: the target, {span}{step}{limits}"
