"""Classical Runge-Kutta steps along a one-dimensional flow, with its slope and gradients from one batched pass."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from fsreg.nn.warps.field import Block, Velocity

Step = Callable[[Tensor, list[Velocity], Tensor], Tensor]

_OFFSET = math.sqrt(3) / 6  # of a step's two Gauss-Legendre nodes from its middle


class _Grid(NamedTuple):
    """Constants for several steps of unit length.

    Attributes:
        stages: The times at which a step starts, is half done, or ends.
        nodes: The times of the Gauss-Legendre nodes.
        integrals: The weights of the nodes' values in the integral up to each node.
        advances: The weights of a step's four stages in the way to its two nodes and to its end.
    """

    stages: Tensor
    nodes: Tensor
    integrals: Tensor
    advances: Tensor


@cache
@torch.inference_mode(False)
def _grid(steps: int, device: torch.device) -> _Grid:
    within = torch.tensor([[0.25, 0.25 - _OFFSET], [0.25 + _OFFSET, 0.25]])
    integrals = torch.ones(steps, steps).tril(-1).kron(torch.full((2, 2), 0.5)) + torch.eye(steps).kron(within)
    part = torch.tensor([0.5 - _OFFSET, 0.5 + _OFFSET, 1])
    middle = part**2 - 2 / 3 * part**3
    advances = torch.stack([part - part**2 / 2 - middle, middle, middle, part**2 / 2 - middle])
    times = (one.view(-1, 1, 1, 1) for one in (torch.arange(2 * steps + 1) / 2, integrals.sum(1)))
    return _Grid(*(one.to(device, torch.float32) for one in (*times, integrals, advances)))


def step(z: Tensor, at_times: list[Velocity], advances: Tensor) -> Tensor:
    """The places, `(copies, points, 3)`, that a step from `z` has reached at its two nodes and at its end."""
    start, middle, end = at_times
    length, velocities = advances[:, -1].sum(), [start(z)[0]]
    for velocity, part in ((middle, 0.5), (middle, 0.5), (end, 1)):
        velocities.append(velocity(z.addcmul(velocities[-1], length, value=part))[0])
    return z + torch.cat(velocities, -1) @ advances


def carry(block: Block, z: Tensor, start: float, length: float, steps: int, step: Step = step) -> tuple[Tensor, Tensor]:
    """`z`, `(copies, points)`, after `steps` steps of this `length`, and its places at the nodes on the way."""
    grid, z, places = _grid(steps, z.device), z[..., None], []
    at_times, advances = block(start + length * grid.stages).at_each_time(), length * grid.advances
    for first in range(0, 2 * steps, 2):  # a compiled step would be compiled again for another layout of z
        *at_nodes, z = step(z.contiguous(), at_times[first : first + 3], advances).split(1, -1)
        places += at_nodes
    return z[..., 0], torch.stack(places)


def solve(block: Block, y: Tensor, start: float, length: float, steps: int, step: Step = step) -> tuple[Tensor, Tensor]:
    """z after `steps` steps of this `length` from `y`, and log ∂z/∂y = ∫ ∂g/∂z dt. All three are `(copies, points)`.

    The steps run without a graph, which would cost far more than their arithmetic. Each point's path is one number,
    so the adjoint equation has a closed form: a push at one time moves a later place by the flow's slope in between.
    Its integrals need two nodes a step, where backpropagation would need four stages.
    """
    with torch.no_grad():
        z, places = carry(block, y.detach(), start, length, steps, step)
    grid = _grid(steps, y.device)
    velocity = block(start + length * grid.nodes)
    velocities, *hidden = velocity(places)
    slopes, *inner = velocity.slope(*hidden)
    velocities, slopes = velocities[..., 0].movedim(0, -1), slopes[..., 0].movedim(0, -1)
    if torch.is_grad_enabled():
        integrals, fixed = length * grid.integrals.T, slopes.detach()
        growth = (fixed @ integrals).exp()
        # These changes are all zero, and carry only gradients.
        of_y, pushes = y - y.detach(), (velocities - velocities.detach()) / growth
        of_places = growth * (of_y[..., None] + pushes @ integrals)
        z = z + (length / 2 * fixed.sum(-1)).exp() * of_y.add(pushes.sum(-1), alpha=length / 2)
        slopes = slopes.addcmul(velocity.curvature(*hidden, *inner)[..., 0].movedim(0, -1), of_places)
    return z, length / 2 * slopes.sum(-1)
