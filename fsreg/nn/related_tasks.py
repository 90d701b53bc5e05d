"""Learning from the training tasks that measured the same inputs as a support."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.nn.blocks import level_score, unpack
from fsreg.nn.regressor import Posterior

_MOST_TASKS = 128
_NEARNESS = 3  # the power of the similarity by which a missing value is filled in
_FILL_PRIOR = 0.1


class RelatedTasks(nn.Module):
    """Turns a block of `measurements` into features: the values of the tasks that share most inputs with the support.

    A small network weighs each of those tasks by how well it follows the support's targets. A value that a task
    lacks is filled in from similar support points.

    Args:
        tasks: How many training tasks there are.
    """

    def __init__(self, tasks: int) -> None:
        super().__init__()
        self.tasks, last = tasks, nn.Linear(16, 2)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.network = nn.Sequential(nn.Linear(5, 16), nn.SiLU(), last)

    def choose(self, entries: Tensor, mask: Tensor) -> Tensor:
        """The tasks that measured most of each support, in rising order, `(tasks, chosen)`."""
        bins, levels = unpack(entries)
        found = ((levels > 0) & mask[..., None]).flatten(1).double()
        shared = found.new_zeros(len(bins), self.tasks).scatter_add(1, bins.flatten(1), found)
        ties = torch.arange(self.tasks, device=bins.device) / self.tasks  # go to the larger task, on any device
        return (shared - ties).topk(min(_MOST_TASKS, self.tasks)).indices.sort().values

    def condition(self, entries: Tensor, chosen: Tensor, y: Tensor, mask: Tensor) -> Posterior:
        """What a support, whose targets `y` are standardised, says of the `chosen` tasks."""
        values, measured = _dense(entries, chosen)
        measured, y = measured * mask[..., None], y[..., None]
        count = measured.sum(1, keepdim=True)
        center = (values * measured).sum(1, keepdim=True) / (count + 1)
        values = (values - center) * measured
        squares = values.square().sum(1, keepdim=True) + 1
        correlation = (values * y).sum(1, keepdim=True) / (squares * ((y * y * measured).sum(1, True) + 1)).sqrt()
        share = count / mask.sum(1).clamp(min=1)[:, None, None]
        crowd = share.sum(2, keepdim=True).log1p().expand_as(share)
        signs = [2 * correlation, correlation * count.sqrt() / 2, count.log1p() - 2, 2 * share - 1, crowd - 1]
        log_weight, slope = self.network(torch.stack(signs, -1)).unbind(-1)
        weight = (2 * log_weight.clamp(-10, 10)).exp() * (count > 0)
        weight = weight / ((weight * share).sum(2, keepdim=True) + 0.3)
        scale = ((count + 1) / squares).sqrt()
        known = {"chosen": chosen, "center": center, "scale": scale, "values": values * scale, "measured": measured}
        known |= {"weight": weight, "share": share, "slope": weight * (slope + correlation)}
        return {f"related_{name}": value for name, value in known.items()}

    def forward(self, state: Posterior, entries: Tensor, similarity: Tensor) -> Tensor:
        """For points with this `similarity`, `(tasks, points, support)`: `(tasks, points, 2 + chosen)`.

        They are an estimate of the standardised target, the standard deviation of what is missing, and the features.
        """
        values, measured = _dense(entries, state["related_chosen"])
        near, missing, weight = similarity**_NEARNESS, 1 - measured, state["related_weight"]
        filled = near @ state["related_values"] / (near @ state["related_measured"] + _FILL_PRIOR)
        values = measured * (values - state["related_center"]) * state["related_scale"] + missing * filled
        unknown = (missing @ (weight * state["related_share"]).mT + 1e-12).sqrt()
        return torch.cat([values @ state["related_slope"].mT, unknown, values * (weight + 1e-12).sqrt()], -1)

    def negative_log_prior(self) -> Tensor:
        return 0.5 * nn.utils.parameters_to_vector(self.network.parameters()).square().sum()


def _dense(entries: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The `chosen` tasks' values for each point, and 1 where it has one, each `(tasks, points, chosen)`."""
    bins, levels = unpack(entries)
    slots = torch.searchsorted(chosen, bins.flatten(1))
    found = F.pad(chosen, (0, 1), value=-1).gather(1, slots).view_as(bins) == bins
    empty = bins.new_zeros(*bins.shape[:2], chosen.shape[1] + 1)
    levels = empty.scatter_add(2, slots.view_as(bins), levels * found)[..., :-1]
    return level_score(levels).double(), (levels > 0).double()
