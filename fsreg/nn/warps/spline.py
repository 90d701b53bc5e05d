import torch
from torch import Tensor, nn
from zuko.transforms import MonotonicRQSTransform

from fsreg.errors import InputError
from fsreg.nn.warps.base import Warp


class SplineWarp(Warp):
    """A closed-form warp: a sinh-arcsinh map for the tails, then rational-quadratic splines. It starts as y = z.

    Args:
        bins: Pieces of each spline.
        layers: Splines in a row. More than one helps with sharp peaks.
        conditional: Whether the splines depend on the features.
        width: Hidden units of the network that gives a conditional spline's knots.
        bound: The splines act between ±`bound` standard deviations of the target.
    """

    knots = 48

    def __init__(
        self, *, bins: int = 8, layers: int = 1, conditional: bool = True, width: int = 64, bound: float = 5.0
    ) -> None:
        super().__init__(conditional)
        if min(bins, layers, width) < 1 or not bound > 0:
            raise InputError("a spline's bins, layers, width and bound must be positive")
        self.bins, self.layers, self.width, self.bound = bins, layers, width, bound

    def idle_options(self) -> dict[str, str]:
        return {} if self.conditional else {"width": "the warp is not conditional"}

    def build(self, features: int) -> None:
        self.features, outputs = features, self.layers * (3 * self.bins - 1)
        self.log_tail = nn.Parameter(torch.zeros(()))
        self.shared = nn.Parameter(torch.zeros(outputs))
        if self.conditional:
            last = nn.Linear(self.width, outputs, bias=False)
            nn.init.zeros_(last.weight)
            # tanh keeps the knots bounded on features unlike any seen in training
            self.conditioner = nn.Sequential(nn.Linear(features, self.width), nn.Tanh(), last)

    def _splines(self, context: Tensor) -> list[MonotonicRQSTransform]:
        knots: Tensor = self.shared
        if self.conditional:
            features, trust = self._with_trust(context)
            knots = knots + self.conditioner(features)
            knots = knots if trust is None else knots * trust
        sizes = [self.bins, self.bins, self.bins - 1]
        return [MonotonicRQSTransform(*one.split(sizes, -1), bound=self.bound) for one in knots.chunk(self.layers, -1)]

    def _to_latent(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        tail = self.log_tail.exp()
        angle = tail * y.asinh()
        z, log_slope = angle.sinh() / tail, angle.cosh().log() - 0.5 * y.square().log1p()
        for spline in self._splines(context):
            z, spline_log_slope = spline.call_and_ladj(z)
            log_slope = log_slope + spline_log_slope
        return z, log_slope

    def _to_target(self, z: Tensor, context: Tensor) -> Tensor:
        for spline in reversed(self._splines(context)):
            z = spline.inv(z)
        tail = self.log_tail.exp()
        return ((tail * z).asinh() / tail).sinh()
