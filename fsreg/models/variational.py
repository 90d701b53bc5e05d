from typing import Any

import torch

from fsreg.models.base import Model
from fsreg.models.optimizer import GuardedAdam
from fsreg.nn.variational.base import LatentGP

_PHASE_STARTS = (500 / 7000, 2000 / 7000)  # of the second and third, as parts of the run


class VariationalModel(Model):
    """Maximises an evidence lower bound.

    Args:
        regressor: The method's maths.
        gp_lr: The learning rate of the GPs' own parameters.
        three_phases: The TDGP article's schedule, in place of `schedule`. The rates fall tenfold after 1/14 of the
            run and again after 2/7, Adam starts afresh each time, and the noise is held until the last phase.
    """

    regressor: LatentGP

    def __init__(self, regressor: LatentGP, *, gp_lr: float = 0.05, three_phases: bool = False, **kwargs: Any) -> None:
        super().__init__(regressor, gp_lr=gp_lr, **kwargs)
        self.three_phases = three_phases

    def idle_training_options(self) -> dict[str, str]:
        return super().idle_training_options() | ({"schedule": "three_phases replaces it"} if self.three_phases else {})

    def configure_optimizers(self) -> GuardedAdam:
        optimizer = super().configure_optimizers()
        for group in optimizer.param_groups:
            # Gradients grow as the noise falls, and a long memory of their size would make the steps too large.
            group.update({"eps": 1e-7} if self.three_phases else {"betas": (0.9, 0.99)})
        return optimizer

    def rate_factor(self, progress: float) -> float:
        return 0.1 ** _phase(progress) if self.three_phases else super().rate_factor(progress)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        super().on_before_optimizer_step(optimizer)
        if self.three_phases:
            before, phase = (_phase(step / self.trainer.max_steps) for step in (self.global_step - 1, self.global_step))
            if phase != before:
                optimizer.state.clear()
            if phase < len(_PHASE_STARTS):
                self.regressor.raw_noise.grad = None


def _phase(progress: float) -> int:
    return sum(progress >= start for start in _PHASE_STARTS)
