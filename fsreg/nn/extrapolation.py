"""Knowing when an input lies outside the training range, where what was learned is a guess."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fsreg.nn.kernels import squared_exponential
from fsreg.nn.regressor import DataSummary

_DRIFT_LENGTH = 1.5
_TRUSTED = 0.05
_NEW_CATEGORY = 0.7
_LAST_STRETCHES = (0.2, 0.4)  # of the range


class TrainingRange(nn.Module):
    """Gives how far each input lies past its training range, in widths of that range and times `rate`.

    A new category lies a fixed way past it, which its column's flags share.
    """

    ends: Tensor
    flags: Tensor

    def __init__(self, data: DataSummary, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.register_buffer("ends", torch.tensor(data.x_range, dtype=torch.float64), persistent=False)
        places = [place for place in data.categories() if (self.ends[1] > self.ends[0])[place].any()]
        flags = torch.zeros(len(places), self.ends.shape[1], dtype=torch.float64)
        for column, place in zip(flags, places, strict=True):
            column[place] = (place.stop - place.start) ** -0.5
        self.register_buffer("flags", flags, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        (low, high), x = self.ends, x.double()
        excess = (x - x.clamp(low, high)) / (high - low).where(high > low, 1)
        if len(self.flags):
            is_new = (2 * x > low + high).double() @ self.flags.T == 0
            excess = excess + _NEW_CATEGORY * is_new.double() @ self.flags
        return self.rate * excess

    def continued(self, function: Callable[[Tensor], Tensor], x: Tensor, inside: Tensor) -> Tensor:
        """`function(x)`, which is `inside` within the range. Past it, a lasting rise goes straight on."""
        low, high = self.ends.to(x)
        edge = x.clamp(low, high)
        past = ((x - edge) / (high - low).where(high > low, 1)).norm(dim=-1)
        outwards, at_edge = (x - edge) / past.clamp(min=1e-9)[..., None], function(edge)
        slopes = [(at_edge - function(edge - stretch * outwards)) / stretch for stretch in _LAST_STRETCHES]
        return inside.where(past == 0, at_edge + past * torch.stack(slopes).amin(0).clamp(min=0))


def trust(excess: Tensor) -> Tensor:
    """1 inside the training range, and 0 from a little way outside it."""
    return (-excess.square().sum(-1) / _TRUSTED**2).exp()


def drift(a: Tensor, b: Tensor) -> Tensor:
    """The covariance of a smooth drift away from the learned function, between two excesses over the range.

    It is zero inside the range and grows outside, until support points there show where the function went.
    """
    return (a @ b.mT) * squared_exponential(torch.cdist(a, b) / _DRIFT_LENGTH)


def drift_variance(excess: Tensor) -> Tensor:
    return excess.square().sum(-1)
