from collections.abc import Iterator

import torch
from torch import Tensor

from fsreg.episodes import Points
from fsreg.evaluation.insights import raw_values
from fsreg.evaluation.table_rows import TableRows
from fsreg.inference.model import TrainedModel
from fsreg.inputs.numbers import NumberColumn
from fsreg.inputs.ranges import column_features
from fsreg.inputs.targets import without_strays
from fsreg.pieces import piece_size

_COMPANY = 24  # rows of its own task that a row is judged among


def gross_errors(model: TrainedModel, table: TableRows) -> Iterator[tuple[int, str, float]]:
    """The position, column and value of each cell that a robust model sets aside: targets first, then inputs."""
    schema = model.schema
    for row in _of_targets(model, table).tolist():
        name = schema.target if schema.outcomes is None else schema.outcomes.names[schema.outcomes.of(table.x[row])]
        yield row, name, table.y[row].item()
    training = table.training.nonzero()[:, 0]
    for column, place in column_features(schema.encoder) if len(schema.shape) == 1 and len(training) else ():
        if isinstance(column, NumberColumn):
            values = table.x[training, place.start, None]
            for row in training[(without_strays(values) != values)[:, 0]].tolist():
                yield row, column.name, raw_values(column, table.x[row, place]).item()


def _of_targets(model: TrainedModel, table: TableRows) -> Tensor:
    """The positions of the rows whose target the model takes for a gross error, given other rows of their task."""
    sizes = table.task.bincount()
    parts = -(-sizes // _COMPANY)
    task = torch.arange(len(sizes)).repeat_interleave(parts)
    # A large task is dealt into its parts like cards, so that each spans all of it.
    slots = (torch.arange(len(task)) - (parts.cumsum(0) - parts)[task])[:, None]
    slots = slots + parts[task, None] * torch.arange(min(_COMPANY, int(sizes.max())))
    rows, real = (sizes.cumsum(0) - sizes)[task, None] + slots, slots < sizes[task, None]
    found, at_once = [], piece_size(_COMPANY * max(_COMPANY, table.x[0].numel()))
    for own_rows, own_real in zip(rows.split(at_once), real.split(at_once), strict=True):
        posterior = model.condition(
            Points(table.x, table.y, censoring=table.censoring).take(own_rows, own_real)
        ).posterior
        outliers = model.regressor.outliers(posterior)
        assert outliers is not None
        found.append(own_rows[own_real & (outliers > 0.5)])
    return torch.cat(found).sort().values
