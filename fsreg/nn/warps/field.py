"""The velocity of the NGGP paper's flow, with its derivatives in z."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_times_slope = torch.ops.aten.sigmoid_backward.default  # (a, sigmoid) -> a sigmoid (1 - sigmoid), in one kernel


class Velocity(NamedTuple):
    """g(z) at fixed times and features: three layers `shift + gate * linear(a)`, with sigmoids between.

    z is `(..., points, 1)`. The gates and shifts have a leading dimension if there are several times.
    """

    gates: Sequence[Tensor]
    shifts: Sequence[Tensor]
    weights: Sequence[Tensor]
    biases: Sequence[Tensor]

    def at_each_time(self) -> list[Self]:
        gates, shifts = (zip(*(part.unbind() for part in parts), strict=True) for parts in self[:2])
        return [type(self)(*pair, self.weights, self.biases) for pair in zip(gates, shifts, strict=True)]

    def __call__(self, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """g, and the two hidden layers."""
        gates, shifts, weights, biases = self
        hidden1 = shifts[0].addcmul(gates[0], F.linear(z, weights[0], biases[0])).sigmoid_()
        hidden2 = shifts[1].addcmul(gates[1], F.linear(hidden1, weights[1], biases[1])).sigmoid_()
        return shifts[2].addcmul(gates[2], F.linear(hidden2, weights[2], biases[2])), hidden1, hidden2

    def slope(self, hidden1: Tensor, hidden2: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """∂g/∂z by the chain rule, and two of its steps, which `curvature` takes."""
        gates, _, weights, _ = self
        first = _times_slope(gates[0], hidden1)
        second = gates[1] * F.linear(first, weights[1] * weights[0].T)
        return gates[2] * F.linear(_times_slope(second, hidden2), weights[2]), first, second

    @torch.no_grad()
    def curvature(self, hidden1: Tensor, hidden2: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """∂²g/∂z²."""
        gates, _, weights, _ = self
        bend = F.linear(torch.rsub(hidden1, 1, alpha=2).mul_(first).mul_(gates[0]), weights[1] * weights[0].T.square())
        bend = torch.rsub(hidden2, 1, alpha=2).mul_(second).mul_(second).addcmul_(gates[1], bend)
        return gates[2] * F.linear(_times_slope(bend, hidden2), weights[2])


Block = Callable[[Tensor], Velocity]


class Field(nn.Module):
    """dz/dt = g(z, t, h): three layers (W a + b) · sigmoid(linear(t, h)) + linear(t, h), with tanh between."""

    doubled: Tensor

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.first, self.second, self.third = nn.Linear(1, width), nn.Linear(width, width), nn.Linear(width, 1)
        self.sizes = [width, width, 1]
        self.from_context = nn.Linear(max(features, 1), 2 * sum(self.sizes))
        self.from_time = nn.Parameter(torch.empty(2 * sum(self.sizes)).uniform_(-1, 1) / math.sqrt(features + 1))
        doubled = torch.tensor([1.0, 1, 1, 2, 2, 1]).repeat_interleave(torch.tensor(2 * self.sizes))
        self.register_buffer("doubled", doubled, persistent=False)

    def forward(self, context: Tensor, trust: Tensor | None) -> Block:
        """The velocity as a function of time, at the features `context`. It is scaled by any `trust`.

        On a CPU a sigmoid is several times quicker than tanh a = 2 sigmoid(2a) − 1, whose constants go into the layers.
        """
        first, second, third, doubled = self.first, self.second, self.third, self.doubled
        weights = [2 * first.weight, 4 * second.weight, 2 * third.weight]
        biases = [2 * first.bias, 2 * (second.bias - second.weight.sum(1)), third.bias - third.weight.sum(1)]
        by_point = F.linear(context, doubled[:, None] * self.from_context.weight, doubled * self.from_context.bias)
        by_point, by_time = by_point.split(2 * self.sizes, -1), doubled * self.from_time

        def at(t: Tensor) -> Velocity:
            sums = list(map(torch.add, by_point, (t * by_time).split(2 * self.sizes, -1)))
            gates, shifts = [one.sigmoid_() for one in sums[:3]], sums[3:]
            if trust is not None:
                gates[2], shifts[2] = trust * gates[2], trust * shifts[2]
            return Velocity(gates, shifts, weights, biases)

        return at
