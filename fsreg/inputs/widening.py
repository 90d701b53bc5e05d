"""A trained model's encoder and scaling, carried over to new data. A feature with a known name keeps its meaning."""

from dataclasses import replace

import torch

from fsreg.errors import InputError
from fsreg.inputs.base import Encoder
from fsreg.inputs.categories import CategoryColumn, meaning
from fsreg.inputs.columns import Column
from fsreg.inputs.numbers import NumberColumn
from fsreg.inputs.photos import PhotoColumn
from fsreg.inputs.schema import Schema
from fsreg.inputs.table import TableEncoder
from fsreg.inputs.wide import WideColumn
from fsreg.tables.names import name_key


def widen_encoder(old: Encoder, new: Encoder) -> Encoder:
    """`old`, with the categories, flags and columns that `new`, which was fitted on the new data, adds to it."""
    if not (isinstance(old, TableEncoder) and isinstance(new, TableEncoder)):
        if old.names is None and not old.matches(new):
            raise InputError("the starting model takes other images than this data gives")
        return new
    fitted = {name_key(column.name): column for column in new.columns}
    unused = {name_key(entry[0]): entry for entry in new.unused}
    columns: list[Column] = []
    for column in old.columns:
        key = name_key(column.name)
        if isinstance(column, WideColumn):  # there is one of a kind, under any name
            key = next((name for name, other in fitted.items() if type(other) is type(column)), "")
        if key not in fitted and unused.pop(key, None) is None:
            raise InputError(f"the starting model needs the input {column.name!r}, which this data does not give it")
        columns.append(_widen_column(column, fitted.pop(key, None)))
    wide = replace(new, columns=columns + list(fitted.values()), unused=list(unused.values()), outcomes=None)
    if (old.outcomes and old.outcomes.names) != (new.outcomes and new.outcomes.names):
        raise InputError("the starting model has other targets than this data: with several, they must be the same")
    return replace(wide, outcomes=old.outcomes and replace(old.outcomes, start=len(wide.names)))


def _widen_column(old: Column, new: Column | None) -> Column:
    if isinstance(old, CategoryColumn) and isinstance(new, CategoryColumn):
        levels = dict.fromkeys(level if old.keep_case else level.lower() for level in new.levels)
        known = set(map(meaning, old.levels))
        return replace(old, levels=old.levels + [level for level in levels if meaning(level) not in known])
    if isinstance(old, NumberColumn) and isinstance(new, NumberColumn):
        fill = new.fill if old.fill is None else old.fill
        return replace(old, fill=fill, censored=sorted({*old.censored, *new.censored}))
    return new if isinstance(new, WideColumn) else old  # it draws on the tasks that it was fitted on


def known_features(old: Schema, new: Schema) -> list[int]:
    """The position in `new` of each ordinary feature of `old`."""
    if len(old.shape) > 1 or len(new.shape) > 1:
        if tuple(old.shape) != tuple(new.shape):
            raise InputError(f"the starting model takes inputs of shape {tuple(old.shape)}, not {tuple(new.shape)}")
        return list(range(len(old.x_mean)))
    encoder, places = old.encoder, {name: place for place, name in enumerate(new.encoder.names or ())}
    if isinstance(encoder, TableEncoder) and isinstance(new.encoder, TableEncoder):
        pairs = zip(encoder.columns, new.encoder.columns, strict=False)
        encoder = replace(encoder, columns=[replace(column, name=now.name) for column, now in pairs])
    if missing := [name for name in encoder.names or () if name not in places]:
        raise InputError(f"the starting model needs the input {missing[0]!r}, which this data does not give it")
    if (known := [places[name] for name in encoder.names or ()]) != sorted(known):
        raise InputError(f"give the inputs in the starting model's order: {encoder.names}")
    return known


def continue_schema(old: Schema, new: Schema) -> Schema:
    """The schema of the new data, with the scaling under which the weights of `old` were trained.

    A new flag is 0 wherever it is off, so rows without it look as they did.
    """
    known = known_features(old, new)
    mean, scale = (torch.tensor(values, dtype=torch.float64) for values in (new.x_mean, new.x_scale))
    if new.x_range is not None:
        ends = mean + torch.tensor(new.x_range) / scale.where(scale > 0, 1)  # in the inputs' own units
        flags = [place for place in new.binary or () if place not in known]
        mean[flags] = ends[0, flags].where(ends[0, flags].abs() > 1e-6, 0)
    photos = [column for column in getattr(new.encoder, "columns", ()) if isinstance(column, PhotoColumn)]
    refitted = {(new.encoder.names or []).index(name) for column in photos for name in column.features}
    kept = [(was, now) for was, now in enumerate(known) if old.x_scale[was] > 0 and now not in refitted]
    was, now = torch.tensor(kept).long().view(-1, 2).T
    mean[now], scale[now] = torch.tensor([old.x_mean, old.x_scale], dtype=torch.float64)[:, was]
    schema = replace(new, x_mean=mean.tolist(), x_scale=scale.tolist())
    if new.x_range is not None:
        x_range = (ends - mean) * scale
        if old.x_range is not None:
            x_range[:, now] = torch.stack(
                torch.cat([x_range[:, now], torch.tensor(old.x_range)[:, was]]).aminmax(dim=0)
            )
            schema.binary = sorted(set(new.binary or ()) - {j for i, j in kept if i not in (old.binary or ())})
        schema.x_range = x_range.float().tolist()
    # A name such as `y` may stand for any quantity, so the values must be alike too.
    is_alike = abs(new.y_mean - old.y_mean) < 2 * old.y_std and 0.2 < new.y_std / old.y_std < 5
    if is_alike and name_key(old.target) == name_key(new.target):
        schema.y_mean, schema.y_std = old.y_mean, old.y_std
        schema.y_range = new.y_range and [(new.y_mean + new.y_std * y - old.y_mean) / old.y_std for y in new.y_range]
    if old.trained_tasks is not None and new.trained_tasks is not None:
        schema.trained_tasks = torch.cat([old.trained_tasks, new.trained_tasks]).unique(dim=0)
    return schema
