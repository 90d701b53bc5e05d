from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fsreg.blueprint import Recorded
from fsreg.nn.precision import full_float32

_FAR = 1e6  # past this a standardised value has no mass, and float32 no digits left for the warp


class Warp(Recorded, nn.Module, ABC):
    """An increasing map y = f(z; h) of each point's target, which may depend on that point's features h.

    The public methods take values `(..., *points)` and a context `(*points, features)`. Subclasses see them
    flattened, in float32: values `(copies, points)` and a context `(points, features)`.
    """

    knots: int
    """Values of f in each half of the quadrature for a mean, a variance or a CRPS."""

    values_at_once: int
    """Work is cut into pieces of this size, which bounds its memory."""

    def __init__(self, conditional: bool) -> None:
        super().__init__()
        self.conditional = conditional

    @abstractmethod
    def build(self, features: int) -> None:
        """Create the parameters, for a context of this width."""

    @abstractmethod
    def _to_latent(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def _to_target(self, z: Tensor, context: Tensor) -> Tensor: ...

    def _to_latent_in_training(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return self._to_latent(y, context)

    def diagnostics(self) -> dict[str, float]:
        """Scalars for the dashboard."""
        return {}

    def forward(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """`to_latent` for a training step, where `y` is `(*points)`: in one piece, by the warp's quickest route."""
        with full_float32(y.device):
            z, log_slope = self._to_latent_in_training(y.reshape(1, -1).float(), context.flatten(0, -2).float())
        return z.view_as(y).double(), log_slope.view_as(y).double()

    def to_latent(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """z = f⁻¹(y; h) and log ∂z/∂y."""
        z, log_slope = self._in_pieces(lambda *piece: torch.stack(self._to_latent(*piece)), y, context)
        return z.where(y.abs() < _FAR, y), log_slope

    def to_target(self, z: Tensor, context: Tensor) -> Tensor:
        """y = f(z; h)."""
        return self._in_pieces(self._to_target, z, context).where(z.abs() < _FAR, z)

    def _in_pieces(self, function: Callable[[Tensor, Tensor], Tensor], values: Tensor, context: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(values.shape, context.shape[:-1])
        context = context.flatten(0, -2).float()
        values = values.where(values.abs() < _FAR, 0).expand(shape).float()
        values = values.reshape(shape.numel() // max(len(context), 1) or 1, len(context))
        width = max(1, self.values_at_once // len(values))
        with full_float32(values.device):
            pieces = [function(*piece) for piece in zip(values.split(width, 1), context.split(width), strict=True)]
        joined = torch.cat(pieces, -1)
        return joined.reshape((*joined.shape[:-2], *shape)).double()
