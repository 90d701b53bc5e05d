"""The continuous normalising flow of the NGGP paper (Sendera et al., 2021)."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fsreg.errors import InputError, TrainingError
from fsreg.nn.warps import runge_kutta
from fsreg.nn.warps.base import Warp
from fsreg.nn.warps.field import Block, Field

DURATION = 0.5
_MAX_ACCURATE_STEPS = 2000
_FEWEST_ROUGH_STEPS = 4
_STEPS_AT_ONCE = 16  # in training, so that memory stays linear in the steps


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
        self._step = torch.compile(runge_kutta.step, dynamic=False) if compile else runge_kutta.step

    def build(self, features: int) -> None:
        self.features = features
        self.stack = nn.ModuleList(Field(features if self.conditional else 0, self.width) for _ in range(self.blocks))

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

    def _blocks(self, context: Tensor) -> list[Block]:
        context, trust = self._with_trust(context) if self.conditional else (context.new_zeros(1, 1), None)
        return [field(context, trust) for field in self.stack]

    def _to_latent_in_training(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        changes, length = [], DURATION / self.steps
        for block in self._blocks(context):
            for done in range(0, self.steps, _STEPS_AT_ONCE):
                steps = min(_STEPS_AT_ONCE, self.steps - done)
                y, change = runge_kutta.solve(block, y, done * length, length, steps, self._step)
                changes.append(change)
        return y, sum(changes[1:], changes[0])

    def _to_latent(self, y: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        z, log_slope = self._solve(torch.stack([y, torch.zeros_like(y)]), context, to_latent=True)
        return z, log_slope

    def _to_target(self, z: Tensor, context: Tensor) -> Tensor:
        return self._solve(z[None], context, to_latent=False)[0]

    def _roughly(self, values: Tensor, context: Tensor, to_latent: bool) -> Tensor:
        """By the training solver, which on a stiff flow is several times quicker."""
        steps = max(self.steps, _FEWEST_ROUGH_STEPS)
        for block, start, end in self._route(context, to_latent):
            length = (end - start) / steps
            for done in range(steps):
                values, _ = runge_kutta.carry(block, values, start + done * length, length, 1)
        return values

    def _route(self, context: Tensor, to_latent: bool) -> list[tuple[Block, float, float]]:
        """Each block in turn, with the times at which it starts and ends."""
        blocks = self._blocks(context)
        return [(one, 0, DURATION) for one in blocks] if to_latent else [(one, DURATION, 0) for one in blocks[::-1]]

    def _solve(self, state: Tensor, context: Tensor, *, to_latent: bool) -> Tensor:
        """Carry `state`, which stacks the values and optionally log ∂z/∂y, through all blocks."""
        solve = self._solve_adaptively if state.is_cpu else self._solve_by_doubling
        for block, start, end in self._route(context, to_latent) if state.numel() else ():
            state = solve(block, state, start, end)
        return state

    def _solve_by_doubling(self, block: Block, state: Tensor, start: float, end: float) -> Tensor:
        def solve(steps: int) -> Tensor:
            z, log_slope, length = state[0], state[1:], (end - start) / steps
            for done in range(steps):
                z, change = runge_kutta.solve(block, z, start + done * length, length, 1)
                log_slope = log_slope + change
            return torch.cat([z[None], log_slope])

        steps, fine = self.steps, solve(self.steps)
        while (steps := 2 * steps) <= _MAX_ACCURATE_STEPS:
            coarse, fine = fine, solve(steps)
            # Doubling the steps leaves a sixteenth of the error, which is a fifteenth of the change.
            if ((fine - coarse).abs() <= 15 * self.tolerance * (1 + fine.abs())).all():
                return fine
        raise _unsolved(f"{_MAX_ACCURATE_STEPS} steps are too few")

    def _solve_adaptively(self, block: Block, state: Tensor, start: float, end: float) -> Tensor:
        from torchdiffeq import odeint  # it imports SciPy, which would slow the loading of every model

        def rate(t: Tensor, state: Tensor) -> Tensor:
            velocity = block(t)
            value, *hidden = velocity(state[0, ..., None])
            return torch.stack([value, velocity.slope(*hidden)[0]] if len(state) == 2 else [value])[..., 0]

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
