"""What the training rows spanned, and which later rows lie outside it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fsreg.inputs.base import Encoder
from fsreg.inputs.categories import CategoryColumn
from fsreg.inputs.columns import Column
from fsreg.inputs.numbers import NumberColumn
from fsreg.inputs.table import TableEncoder
from fsreg.inputs.targets import without_strays
from fsreg.inputs.wide import WideColumn
from fsreg.pieces import in_pieces
from fsreg.tables.names import name_key

Ranges = dict[str, Tensor]

_MARGIN = 0.05  # of an input's range
_TARGET_MARGIN = 0.25
_MOST_COMBINED = 256  # numbers whose joint distribution is kept


def column_features(encoder: Encoder) -> list[tuple[Column, slice]]:
    """Each input column, with its ordinary features' place in an encoded row."""
    placed, start = [], 0
    for column in TableEncoder.like(encoder).columns:
        placed.append((column, slice(start, start := start + len(column.features))))
    return placed


def time_feature(encoder: Encoder, time_column: str | None) -> int | None:
    """The place of the time in an encoded row, if it is an input."""
    numbers = {name_key(c.name): at.start for c, at in column_features(encoder) if isinstance(c, NumberColumn)}
    return None if time_column is None else numbers.get(name_key(time_column))


def column_blocks(encoder: Encoder) -> dict[str, slice]:
    """The place in an encoded row of each wide column's blocks."""
    placed, start = {}, len(encoder.names or ())
    for column in TableEncoder.like(encoder).columns:
        if isinstance(column, WideColumn):
            placed[column.name] = slice(start, start := start + sum(block["width"] for block in column.blocks))
    return placed


def fit_ranges(encoder: Encoder, x: Tensor, y: Tensor) -> Ranges:
    """From the encoded training inputs `(rows, ...)` and their targets."""
    trimmed = len(y) // 30  # so that a few gross errors do not stretch the range
    low, high = y.double().sort().values[[trimmed, -1 - trimmed]]
    usual = y[(y - (low + high) / 2).abs() <= 5 * (high - low)] if high > low else y
    ranges = {"y": torch.stack(usual.aminmax()).double()}
    if x.dim() > 2:
        return ranges
    x, placed = without_strays(x), column_features(encoder)
    numbers = torch.tensor([place.start for column, place in placed if isinstance(column, NumberColumn)]).long()
    ranges |= {"x": torch.stack(x.aminmax(dim=0)).double()}
    ranges |= {"fewest_levels": torch.tensor([x[:, place].sum(1).min().item() for _, place in placed])}
    if 1 < len(numbers) <= _MOST_COMBINED and len(x) > 5 * len(numbers):
        sample = x[:: 1 + len(x) // 20_000, numbers].double()
        std, mean = torch.std_mean(sample, 0)
        scale = std.reciprocal().where(std > 0, 0)
        variances, axes = torch.linalg.eigh(((sample - mean) * scale).T.cov())
        ranges |= {"numbers": numbers, "centre": mean, "whitening": scale[:, None] * axes * (variances + 1e-3).rsqrt()}
        ranges["reach"] = 1.5 * _mahalanobis(ranges, x).max()
    return ranges


def unfamiliar_inputs(encoder: Encoder, ranges: Ranges, x: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Each way in which some encoded rows `(rows, features)` are unlike the training rows, and which those are."""
    if "x" not in ranges:
        return
    low, high = ranges["x"]
    margin = (_MARGIN * (high - low)).where(high > low, torch.inf)  # the model ignores a constant feature
    below, above = x < low - margin, x > high + margin
    outside = torch.zeros(len(x), dtype=torch.bool)
    for (column, place), fewest in zip(column_features(encoder), ranges["fewest_levels"].tolist(), strict=True):
        if isinstance(column, NumberColumn):
            yield f"{column.name} is below the training range", below[:, place.start]
            yield f"{column.name} is above the training range", above[:, place.start]
            outside |= below[:, place.start] | above[:, place.start]
        elif isinstance(column, CategoryColumn):
            yield f"{column.name} is a new category", x[:, place].sum(1) < fewest
        elif isinstance(column, WideColumn):
            sides = (
                torch.cat([side[:, place], side[:, column_blocks(encoder)[column.name]]], 1) for side in (below, above)
            )
            yield f"{column.name} is unlike those in training", column.unfamiliar(*sides)
    if "reach" in ranges:
        yield "no training row has such a combination of inputs", (_mahalanobis(ranges, x) > ranges["reach"]) & ~outside


def complete_categories(encoder: Encoder, ranges: Ranges) -> list[slice]:
    """The places of the columns of categories in which every training row has a known one."""
    if "fewest_levels" not in ranges:
        return []
    placed = zip(column_features(encoder), ranges["fewest_levels"].tolist(), strict=True)
    return [place for (column, place), fewest in placed if isinstance(column, CategoryColumn) and fewest]


def unfamiliar_targets(ranges: Ranges, y: Tensor) -> Tensor:
    low, high = ranges["y"].tolist()
    return (y - (low + high) / 2).abs() > (0.5 + _TARGET_MARGIN) * (high - low)


def _mahalanobis(ranges: Ranges, x: Tensor) -> Tensor:
    def distance(rows: Tensor) -> Tensor:
        return ((rows[:, ranges["numbers"]] - ranges["centre"]) @ ranges["whitening"]).norm(dim=1)

    return in_pieces(distance, x, numbers_each=len(ranges["numbers"]))
