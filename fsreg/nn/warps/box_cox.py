import torch
from torch import Tensor, nn

from fsreg.episodes import Points
from fsreg.nn.warps.base import Warp

_USUAL_ROOM, _LEAST_ROOM = -1.5, -15.0  # logs of how far the lowest target lies above the power's origin
_CLEARLY_BETTER = 0.5  # nats a point
_PILE = 0.05


def likeness_of_tasks(z: Tensor, log_slope: Tensor, task: Tensor) -> float:
    """A warp's mean log likelihood, up to a constant, if the values `z` had one spread around each task's level."""
    variance = (z - (task.bincount(z) / task.bincount())[task]).square().mean() + 0.1 * z.var()
    return (log_slope.mean() - 0.5 * variance.log()).item()


class BoxCoxWarp(Warp):
    """z = d ((1 + y/d)^λ − 1) / λ, with a learned power λ and shift d (Box and Cox, 1964).

    It starts as y = z, or as a logarithm if that is clearly better, as for a target of many orders of magnitude.
    A power near 0 is a logarithm, for a target that is skewed to the right; one above 1 suits a skew to the left.
    Past the training targets' range the warp goes on in a straight line, so that no prediction explodes.
    """

    knots = 24
    ends: Tensor
    start: Tensor

    def __init__(self) -> None:
        super().__init__(conditional=False)

    def build(self, features: int) -> None:
        self.raw = nn.Parameter(torch.zeros(2))
        self.register_buffer("start", torch.tensor([1.0, _USUAL_ROOM], dtype=torch.float32))
        self.register_buffer("ends", torch.tensor([-3.0, 3.0], dtype=torch.float32))

    def set_range(self, low: float, high: float) -> None:
        self.ends.copy_(torch.tensor([low, high]))

    def initialize(self, sample: Points) -> None:
        y, (low, high) = sample.y.float(), self.ends
        kept = sample.present & (y >= low) & (y <= high)
        above, task = (y[kept] - low).double(), kept.nonzero()[:, 0]
        if (above == 0).sum() >= _PILE * len(above):  # a logarithm would make a spike of it, with any likelihood
            return
        best = likeness_of_tasks(above, torch.zeros_like(above), task) + _CLEARLY_BETTER
        for room in torch.arange(_USUAL_ROOM, _LEAST_ROOM, -1):
            z = (above + room.exp()).log()
            if (likeness := likeness_of_tasks(z, -z, task)) > best:
                best, self.start[0], self.start[1] = likeness, 0.0, room

    def _parameters_in_use(self) -> tuple[Tensor, Tensor, Tensor]:
        """λ, which is never quite 0; d; and d plus the lowest target, which is too small to be found as their sum."""
        power, room = self.raw.float().unbind()
        room = (self.start[1] + 2 * room).clamp(min=_LEAST_ROOM).exp()
        return power + (self.start[0] + 1e-6), room - self.ends[0], room

    def _logarithm(self, y: Tensor, shift: Tensor, room: Tensor) -> Tensor:
        return ((y - self.ends[0] + room) / shift).log()

    def _to_latent(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        (power, shift, room), inside = self._parameters_in_use(), y.clamp(*self.ends)
        logarithm = self._logarithm(inside, shift, room)
        log_slope = (power - 1) * logarithm
        return (shift / power * (power * logarithm).expm1()).addcmul(y - inside, log_slope.exp()), log_slope

    def _to_target(self, z: Tensor, context: Tensor) -> Tensor:
        power, shift, room = self._parameters_in_use()
        ends = self._logarithm(self.ends, shift, room)
        inside = z.clamp(*(shift / power * (power * ends).expm1()))
        logarithm = ((inside * (power / shift)).clamp(min=-1).log1p() / power).clamp(*ends)
        return (shift * logarithm.expm1()).addcmul(z - inside, ((1 - power) * logarithm).exp())

    def negative_log_prior(self) -> Tensor:
        return self.raw.square().sum()
