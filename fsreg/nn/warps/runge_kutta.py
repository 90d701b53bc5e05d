"""Classical Runge-Kutta steps along a one-dimensional flow, with exact gradients from a single batched pass."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from fsreg.nn.warps.field import Velocity

Step = Callable[[Tensor, list[Velocity], Tensor], list[Tensor]]


def step(z: Tensor, stages: list[Velocity], length: Tensor) -> list[Tensor]:
    """Where a step from `z` takes its second, third and fourth stage, and where it ends."""
    places, velocities = [], [stages[0](z)[0]]
    for stage, part in zip(stages[1:], (0.5, 0.5, 1), strict=True):
        places.append(z.addcmul(velocities[-1], length, value=part))
        velocities.append(stage(places[-1])[0])
    first, second, third, fourth = velocities
    return [*places, z.addcmul((first + fourth).add(second + third, alpha=2), length, value=1 / 6)]


@cache
@torch.inference_mode(False)
def _tableau(steps: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The Butcher tableau of several steps of unit length: the stages' matrix, weights and times."""
    weights = torch.tensor([1, 2, 2, 1], dtype=torch.float32) / 6
    earlier = torch.ones(steps, steps, dtype=torch.float32).tril(-1).kron(weights.repeat(4, 1))
    matrix = earlier + torch.block_diag(*[weights.new_tensor([0.5, 0.5, 1]).diag(-1)] * steps)
    return matrix.to(device), weights.repeat(steps).to(device), matrix.sum(1).view(-1, 1, 1, 1).to(device)


def carry(velocity_at: Callable[[Tensor], Velocity], z: Tensor, start: float, end: float, steps: int) -> Tensor:
    """`z`, `(copies, points)`, from `start` to `end`, with no slope."""
    z, length, times = z[..., None], z.new_full((), (end - start) / steps), _tableau(1, z.device)[2]
    for done in range(steps):
        velocity = velocity_at(start + length * (done + times))
        z = step(z, velocity.at_each_time(), length)[-1]
    return z[..., 0]


def solve(
    velocity_at: Callable[[Tensor], Velocity], y: Tensor, start: float, length: float, steps: int, step: Step = step
) -> tuple[Tensor, Tensor]:
    """z after `steps` steps of this `length` from `y`, and log ∂z/∂y. All three are `(copies, points)`.

    The steps run without a graph, which would cost far more than their arithmetic. Then all stages are evaluated again
    at once. Each point's path is one number, so the way that changes spread along it is a small triangular system.
    """
    matrix, weights, times = _tableau(steps, y.device)
    velocity = velocity_at(start + length * times)
    with torch.no_grad():
        stages, places = velocity.at_each_time(), [y.detach()[..., None]]
        size = y.new_full((), length)  # a compiled step would be compiled again for another plain number
        for first in range(0, len(stages), 4):
            places += step(places[-1], stages[first : first + 4], size)
    z = places.pop()[..., 0]
    velocities, *hidden = velocity(torch.stack(places))
    slopes, *inner = velocity.slope(*hidden)
    velocities, slopes = velocities[..., 0].movedim(0, -1), slopes[..., 0].movedim(0, -1)
    if torch.is_grad_enabled():
        # These changes are all zero, and carry only gradients.
        of_y, of_velocities = y - y.detach(), length * (velocities - velocities.detach())
        direct, fixed = (of_y[..., None] + of_velocities @ matrix.T)[..., None], length * slopes.detach()
        system = -matrix * fixed[..., None, :]
        of_places = torch.linalg.solve_triangular(system, direct, upper=False, unitriangular=True)
        z = z + of_y + of_velocities.addcmul(fixed, of_places[..., 0]) @ weights
        slopes = slopes.addcmul(velocity.curvature(*hidden, *inner)[..., 0].movedim(0, -1), of_places[..., 0])
    return z, length * (slopes @ weights)
