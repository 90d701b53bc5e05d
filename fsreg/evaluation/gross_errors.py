import torch
from torch import Tensor

from fsreg.episodes import Points
from fsreg.evaluation.table_rows import TableRows
from fsreg.inference.model import TrainedModel
from fsreg.pieces import piece_size

_COMPANY = 24  # rows of its own task that a row is judged among


def gross_errors(model: TrainedModel, table: TableRows) -> Tensor:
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
        if (outliers := model.regressor.outliers(posterior)) is None:
            return rows[:0, 0]
        found.append(own_rows[own_real & (outliers > 0.5)])
    return torch.cat(found).sort().values
