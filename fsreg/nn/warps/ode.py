"""The continuous normalising flow of the NGGP paper (Sendera et al., 2021)."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from fsreg.errors import InputError, TrainingError
from fsreg.nn.warps.base import Warp

DURATION = 0.5
_MAX_ACCURATE_STEPS = 2000

_times_tanh_slope = torch.ops.aten.tanh_backward.default  # (a, tanh) -> a (1 - tanh²), in one kernel


def _tanh_(a: Tensor) -> Tensor:
    """In place. On a CPU tanh is half of a solve's time, and 2 sigmoid(2a) − 1 is quicker when no graph is kept."""
    return a.tanh_() if torch.is_grad_enabled() or not a.is_cpu else a.mul_(2).sigmoid_().mul_(2).sub_(1)


class Coefficients(NamedTuple):
    """All that the field needs of (t, h): each layer computes `gain * (W a) + offset`."""

    gain1: Tensor
    offset1: Tensor
    gain2: Tensor
    offset2: Tensor
    gain3: Tensor
    offset3: Tensor


class Field(nn.Module):
    """dz/dt = g(z, t, h): three layers (W a + b) · sigmoid(linear(t, h)) + linear(t, h), with tanh between."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.first, self.second, self.third = nn.Linear(1, width), nn.Linear(width, width), nn.Linear(width, 1)
        self.sizes = [width, width, 1]
        self.from_context = nn.Linear(max(features, 1), 2 * sum(self.sizes))
        self.from_time = nn.Parameter(torch.empty(2 * sum(self.sizes)).uniform_(-1, 1) / math.sqrt(features + 1))

    def coefficients(self, conditioning: Tensor, t: Tensor) -> Coefficients:
        """At times `t`, `(..., 1, 1)`, from `conditioning = from_context(h)`, which holds for a whole solve."""
        gate, shift = conditioning.addcmul(t, self.from_time).chunk(2, -1)
        gate = gate.sigmoid()
        offset = shift.addcmul(gate, torch.cat([self.first.bias, self.second.bias, self.third.bias]))
        (gate1, gate2, gate3), (offset1, offset2, offset3) = gate.split(self.sizes, -1), offset.split(self.sizes, -1)
        return Coefficients(gate1 * self.first.weight.flatten(), offset1, gate2, offset2, gate3, offset3)

    def velocity(self, z: Tensor, c: Coefficients) -> tuple[Tensor, Tensor, Tensor]:
        """g at `z`, `(..., points, 1)`, and the two hidden layers."""
        hidden1 = _tanh_(c.offset1.addcmul(c.gain1, z))
        hidden2 = _tanh_(c.offset2.addcmul(c.gain2, nn.functional.linear(hidden1, self.second.weight)))
        return c.offset3.addcmul(c.gain3, nn.functional.linear(hidden2, self.third.weight)), hidden1, hidden2

    def slope(self, hidden1: Tensor, hidden2: Tensor, c: Coefficients) -> Tensor:
        """∂g/∂z by the chain rule, which is the rate of change of log ∂z/∂y."""
        slope = nn.functional.linear(_times_tanh_slope(c.gain1, hidden1), self.second.weight)
        return c.gain3 * nn.functional.linear(_times_tanh_slope(c.gain2 * slope, hidden2), self.third.weight)

    def forward(self, z: Tensor, conditioning: Tensor, times: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """One Runge-Kutta step: the new z and the change of log ∂z/∂y.

        Args:
            z: `(points, 1)`.
            times: The four stages' times, `(4, 1, 1)`.
            weights: Each stage's weight times the step's length, `(4, 1, 1)`.
        """
        coefficients = self.coefficients(conditioning, times)
        at_stage = [Coefficients(*parts) for parts in zip(*(part.unbind() for part in coefficients), strict=True)]
        stages = [self.velocity(z, at_stage[0])]
        for c, elapsed in zip(at_stage[1:], (times[1:] - times[0]).unbind(), strict=True):
            stages.append(self.velocity(z.addcmul(elapsed, stages[-1][0]), c))
        # z does not depend on the slopes, so all four take one batched call
        velocities, hidden1, hidden2 = (torch.stack(parts) for parts in zip(*stages, strict=True))
        return z + (weights * velocities).sum(0), (weights * self.slope(hidden1, hidden2, coefficients)).sum(0)


class ODEWarp(Warp):
    """Stacked ODE blocks carry y to z.

    Training takes fixed Runge-Kutta steps, whose number follows their error in the loss (see `control_error`).
    Predictions and scores come from torchdiffeq's adaptive dopri5. That waits for the device a dozen times a step,
    so on a GPU they come from fixed steps too, doubled in number until they meet the tolerance.

    Args:
        blocks: ODEs in a row.
        width: Units in each of the field's two hidden layers.
        conditional: Whether the field depends on the features.
        tolerance: The relative and absolute tolerance of predictions, for each point.
        loss_tolerance: The error, in nats a point, that the training solver may put into the loss.
        max_steps: The most Runge-Kutta steps a block that training may take.
        compile: Whether `torch.compile` fuses the training step, which takes about a minute at the start.
    """

    knots = 20
    numbers_a_value = 256
    stage_times: Tensor
    stage_weights: Tensor

    def __init__(
        self,
        *,
        blocks: int = 2,
        width: int = 64,
        conditional: bool = True,
        tolerance: float = 1e-5,
        loss_tolerance: float = 1e-3,
        max_steps: int = 32,
        compile: bool = False,
    ) -> None:
        super().__init__(conditional)
        if min(blocks, width, max_steps) < 1 or not min(tolerance, loss_tolerance) > 0:
            raise InputError("an ODE warp's blocks, width, max_steps and tolerances must be positive")
        self.blocks, self.width, self.max_steps = blocks, width, max_steps
        self.tolerance, self.loss_tolerance = tolerance, loss_tolerance
        self.steps, self.error = 1, 0.0
        # One step is compiled, not the loop, so a new number of steps needs no new graph.
        self._step = torch.compile(Field.forward, dynamic=False, fullgraph=True) if compile else Field.forward

    def build(self, features: int) -> None:
        self.stack = nn.ModuleList(Field(features if self.conditional else 0, self.width) for _ in range(self.blocks))
        self.register_buffer("stage_times", torch.tensor([0, 0.5, 0.5, 1]).view(4, 1, 1), persistent=False)
        self.register_buffer("stage_weights", torch.tensor([1, 2, 2, 1]).view(4, 1, 1) / 6, persistent=False)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.steps = int(state)

    def control_error(self, losses: Callable[[], Tensor], average: Callable[[Tensor], Tensor]) -> None:
        """Set the number of steps from the change in the tasks' `losses` when it is doubled.

        Training exploits a coarse solver: it can drive the loss far below any true NLL.
        """
        steps, coarse = self.steps, losses()
        self.steps = 2 * steps
        self.error = float(average((losses() - coarse).abs().mean()))
        # The error falls as steps⁻⁴. A solve that is not finite counts as far too coarse.
        needed = steps * (self.error / self.loss_tolerance) ** 0.25 if math.isfinite(self.error) else 2 * steps
        self.steps = min(max(math.ceil(needed), steps - 1, 1), 2 * steps, self.max_steps)

    def diagnostics(self) -> dict[str, float]:
        return {"solver_steps": self.steps, "solver_error": self.error}

    def _conditioned(self, context: Tensor) -> list[tuple[Field, Tensor]]:
        context = context if self.conditional else context.new_zeros(1, 1)
        return [(field, field.from_context(context)) for field in cast(list[Field], self.stack)]

    def _to_latent_in_training(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        z, changes = y.T, []
        for field, conditioning in self._conditioned(context):
            for times, weights in self._stages(0, DURATION, self.steps):
                z, change = self._step(field, z, conditioning, times, weights)
                changes.append(change)
        return z, torch.stack(changes).sum(0)

    def _stages(self, start: float, end: float, steps: int) -> Iterator[tuple[Tensor, Tensor]]:
        """The times and weights of each Runge-Kutta step."""
        length = (end - start) / steps
        weights = length * self.stage_weights
        for step in range(steps):
            yield length * (start / length + step + self.stage_times), weights

    def _to_latent(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.stack([y, torch.zeros_like(y)])
        for field, conditioning in self._conditioned(context):
            state = self._solve(field, conditioning, state, 0, DURATION)
        return state[0], state[1]

    def _to_target(self, z: Tensor, context: Tensor) -> Tensor:
        state = z[None]
        for field, conditioning in reversed(self._conditioned(context)):
            state = self._solve(field, conditioning, state, DURATION, 0)
        return state[0]

    def _solve(self, field: Field, conditioning: Tensor, state: Tensor, start: float, end: float) -> Tensor:
        """Carry `state`, which stacks z and optionally log ∂z/∂y, from `start` to `end`."""
        if state.numel() == 0:
            return state
        return (self._solve_adaptively if state.is_cpu else self._solve_by_doubling)(
            field, conditioning, state, start, end
        )

    def _solve_by_doubling(self, field: Field, conditioning: Tensor, state: Tensor, start: float, end: float) -> Tensor:
        def solve(steps: int) -> Tensor:
            z, log_slope = state[0, ..., None], state[1:]
            for times, weights in self._stages(start, end, steps):
                z, change = field(z, conditioning, times[..., None], weights[..., None])
                log_slope = log_slope + change[..., 0]
            return torch.cat([z[None, ..., 0], log_slope])

        steps, fine = self.steps, solve(self.steps)
        while (steps := 2 * steps) <= _MAX_ACCURATE_STEPS:
            coarse, fine = fine, solve(steps)
            # Doubling the steps leaves a sixteenth of the error, which is a fifteenth of the change.
            if ((fine - coarse).abs() <= 15 * self.tolerance * (1 + fine.abs())).all():
                return fine
        raise _unsolved(f"{_MAX_ACCURATE_STEPS} steps are too few")

    def _solve_adaptively(self, field: Field, conditioning: Tensor, state: Tensor, start: float, end: float) -> Tensor:
        from torchdiffeq import odeint  # it imports SciPy, which would slow the loading of every model

        def rate(t: Tensor, state: Tensor) -> Tensor:
            coefficients = field.coefficients(conditioning, t)
            velocity, *hidden = field.velocity(state[0, ..., None], coefficients)
            rates = [velocity, field.slope(hidden[0], hidden[1], coefficients)] if len(state) == 2 else [velocity]
            return torch.stack(rates)[..., 0]

        times = state.new_tensor([start, end])
        options = {
            "norm": lambda error: error.abs().max(),  # the default, a mean, lets easy points hide a hard one
            "first_step": DURATION / self.steps,
            "max_step": DURATION / self.steps,  # for few points, a long step's error can be estimated as zero by chance
            "step_t": times[1:],
            "max_num_steps": _MAX_ACCURATE_STEPS,
        }
        try:
            return odeint(rate, state, times, rtol=self.tolerance, atol=self.tolerance, options=options)[-1]
        except AssertionError as error:
            raise _unsolved(str(error).splitlines()[0][:60]) from error


def _unsolved(cause: str) -> TrainingError:
    return TrainingError(
        f"the ODE warp cannot be solved ({cause}): train with a lower --model.warp_lr, or use SplineWarp"
    )
