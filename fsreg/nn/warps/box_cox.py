import torch
from torch import Tensor, nn

from fsreg.nn.warps.base import Warp


class BoxCoxWarp(Warp):
    """z = d ((1 + y/d)^λ − 1) / λ, with a learned power λ and shift d (Box and Cox, 1964). It starts as y = z.

    A power near 0 is a logarithm, for a target that is skewed to the right; one above 1 suits a skew to the left.
    Past the training targets' range the warp goes on in a straight line, so that no prediction explodes.
    """

    knots = 24
    ends: Tensor

    def __init__(self) -> None:
        super().__init__(conditional=False)

    def build(self, features: int) -> None:
        self.raw = nn.Parameter(torch.zeros(2))
        self.register_buffer("ends", torch.tensor([-3.0, 3.0], dtype=torch.float32))

    def set_range(self, low: float, high: float) -> None:
        self.ends.copy_(torch.tensor([low, high]))

    def _power_and_shift(self) -> tuple[Tensor, Tensor]:
        power, room = self.raw.float().unbind()
        return power + (1 + 1e-6), (2 * room - 1.5).clamp(min=-9).exp() - self.ends[0]  # the power is never quite 0

    def _to_latent(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        (power, shift), inside = self._power_and_shift(), y.clamp(*self.ends)
        logarithm = (inside / shift).log1p()
        log_slope = (power - 1) * logarithm
        return (shift / power * (power * logarithm).expm1()).addcmul(y - inside, log_slope.exp()), log_slope

    def _to_target(self, z: Tensor, context: Tensor) -> Tensor:
        power, shift = self._power_and_shift()
        inside = z.clamp(*(shift / power * (power * (self.ends / shift).log1p()).expm1()))
        logarithm = (inside * (power / shift)).log1p() / power
        return (shift * logarithm.expm1()).addcmul(z - inside, ((1 - power) * logarithm).exp())

    def negative_log_prior(self) -> Tensor:
        return self.raw.square().sum()
