import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from fsreg.blueprint import Recorded
from fsreg.episodes import Points
from fsreg.nn.precision import full_float32
from fsreg.pieces import in_pieces

_FAR = 1e6  # past this a standardised value has no mass, and float32 no digits left for the warp


class Warp(Recorded, nn.Module, ABC):
    """An increasing map y = f(z; h) of each point's target, which may depend on that point's features h.

    The public methods take values `(..., *points)` and a context `(*points, features)`. Subclasses see them
    flattened, in float32: values `(copies, points)` and a context `(points, features)`.
    """

    knots: int
    """Values of f in each half of the quadrature for a mean, a variance or a CRPS."""

    features: int
    """The width of a conditional warp's context."""

    numbers_a_value = 16
    """About how many numbers the warp holds while it maps one value, which sizes the pieces of its work."""

    def __init__(self, conditional: bool) -> None:
        super().__init__()
        self.conditional = conditional

    @abstractmethod
    def build(self, features: int) -> None:
        """Create the parameters, for a context of this width."""

    def set_range(self, low: float, high: float) -> None:
        """Learn, once built, the range of the standardised training targets."""

    def initialize(self, sample: Points) -> None:
        """Set starting values from a sample of training tasks."""

    @abstractmethod
    def _to_latent(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def _to_target(self, z: Tensor, context: Tensor) -> Tensor: ...

    def _to_latent_in_training(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        return self._to_latent(y, context)

    def _roughly(self, values: Tensor, context: Tensor, to_latent: bool) -> Tensor:
        return self._to_latent(values, context)[0] if to_latent else self._to_target(values, context)

    def faded(self, context: Tensor, trust: Tensor) -> Tensor:
        """A context in which what the warp learned from the features fades to y = z as `trust` falls from 1 to 0."""
        return torch.cat([context, trust[..., None]], -1) if self.conditional else context

    def _with_trust(self, context: Tensor) -> tuple[Tensor, Tensor | None]:
        """The features in a conditional warp's context, and any trust that `faded` added, `(points, 1)`."""
        return (context[..., :-1], context[..., -1:]) if context.shape[-1] > self.features else (context, None)

    def control_error(self, losses: Callable[[], Tensor], average: Callable[[Tensor], Tensor]) -> None:
        """For a warp with a numerical solver: tune it by the tasks' `losses`. `average` reduces over ranks."""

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
        z, log_slope = self._in_pieces(self._to_latent, y, context)
        return z, log_slope

    def to_target(self, z: Tensor, context: Tensor) -> Tensor:
        """y = f(z; h)."""
        return self._in_pieces(lambda *piece: [self._to_target(*piece)], z, context)[0]

    def roughly(self, values: Tensor, context: Tensor, *, to_latent: bool) -> Tensor:
        """f or its inverse, with no more digits than a quadrature's knots need."""
        return self._in_pieces(lambda some, own: [self._roughly(some, own, to_latent)], values, context)[0]

    def _in_pieces(
        self, function: Callable[[Tensor, Tensor], Sequence[Tensor]], values: Tensor, context: Tensor
    ) -> list[Tensor]:
        """The results of `function`, of which the first is the mapped `values`. Far ones map to themselves."""
        shape = np.broadcast_shapes(values.shape, context.shape[:-1])  # torch's is far slower
        context, near = context.flatten(0, -2).float(), values.abs() < _FAR
        points = context.shape[0]
        copies = math.prod(shape) // max(points, 1) or 1
        flat = values.where(near, 0).float().expand(shape).reshape(copies, points).T

        def by_point(piece: Tensor, own_context: Tensor) -> tuple[Tensor, ...]:
            return tuple(result.T for result in function(piece.T, own_context))

        with full_float32(values.device):
            results = in_pieces(by_point, flat, context, numbers_each=copies * self.numbers_a_value)
        mapped, *others = (result.T.reshape(shape).double() for result in results)
        return [mapped.where(near, values), *others]
