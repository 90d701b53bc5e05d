"""The base of the variational GPs, and the four baselines of the TDGP article."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from fsreg.models.base import Model
from fsreg.models.optimizer import GuardedAdam
from fsreg.nn.gibbs import Paciorek
from fsreg.nn.variational.base import LatentGP
from fsreg.nn.variational.collapsed import CollapsedGP
from fsreg.nn.variational.maps import Lengthscales, LogLengthscales, Network, Residual, default_kernel
from fsreg.nn.variational.stochastic import StochasticGP
from fsreg.nn.warps import Warp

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


class SparseGP(VariationalModel):
    """Titsias's collapsed sparse GP, with a lengthscale for each input.

    Args:
        inducing: Inducing points. By default 50, or as many as there are training inputs.
        start_noise: The noise's starting standard deviation, in standard deviations of the target.
        warp: A warp of the targets, as in NGGP.
    """

    def __init__(
        self, *, inducing: int | None = None, start_noise: float = 0.3, warp: Warp | None = None, **kwargs: Any
    ) -> None:
        super().__init__(CollapsedGP(Lengthscales(), inducing=inducing, start_noise=start_noise, warp=warp), **kwargs)


class VariationalDKL(VariationalModel):
    """Variational deep kernel learning: a network, batch normalisation, then a sparse GP.

    Args:
        widths: Units in each hidden layer of the network.
        latent: Its outputs. By default as many as there are inputs, up to 16.
        kernel: On those outputs. By default, RBF with a lengthscale for each.
        inducing: Inducing points. By default 50, or as many as there are training inputs.
        start_noise: The noise's starting standard deviation, in standard deviations of the target.
        warp: A warp of the targets, as in NGGP.
    """

    def __init__(
        self,
        *,
        widths: Sequence[int] = (500, 50),
        latent: int | None = None,
        kernel: nn.Module | None = None,
        inducing: int | None = None,
        start_noise: float = 0.3,
        warp: Warp | None = None,
        **kwargs: Any,
    ) -> None:
        network, kernel = Network(widths=widths, latent=latent), default_kernel() if kernel is None else kernel
        super().__init__(
            StochasticGP(network, kernel, draws=1, inducing=inducing, start_noise=start_noise, warp=warp), **kwargs
        )


class DeepGP(VariationalModel):
    """The compositional deep GP, with one hidden layer and doubly stochastic inference.

    Args:
        latent: GPs in the hidden layer. By default as many as there are inputs, up to 16.
        kernel: The output GP's. By default, RBF with a lengthscale for each latent dimension.
        inducing: Inducing points of the output GP. By default 50, or as many as there are training inputs.
        hidden_inducing: Those of the hidden layer. By default 25.
        draws: Draws of each latent point in a training step.
        start_spread: The hidden layer's starting uncertainty, relative to its prior's.
        start_noise: The noise's starting standard deviation, in standard deviations of the target.
        warp: A warp of the targets, as in NGGP.
    """

    def __init__(
        self,
        *,
        latent: int | None = None,
        kernel: nn.Module | None = None,
        inducing: int | None = None,
        hidden_inducing: int | None = None,
        draws: int = 2,
        start_spread: float = 0.1,
        start_noise: float = 0.3,
        warp: Warp | None = None,
        **kwargs: Any,
    ) -> None:
        hidden = Residual(latent=latent, inducing=hidden_inducing, spread=start_spread)
        kernel = default_kernel() if kernel is None else kernel
        super().__init__(
            StochasticGP(hidden, kernel, draws=draws, inducing=inducing, start_noise=start_noise, warp=warp), **kwargs
        )


class NonStationaryGP(VariationalModel):
    """The deeply non-stationary GP: Paciorek's kernel, whose log lengthscales are GPs themselves.

    Args:
        inducing: Inducing points of the output GP. By default 50, or as many as there are training inputs.
        hidden_inducing: Those of the lengthscales' GPs. By default 25.
        draws: Draws of each point's lengthscales in a training step.
        start_spread: The log lengthscales' starting uncertainty, relative to their prior's.
        start_noise: The noise's starting standard deviation, in standard deviations of the target.
        warp: A warp of the targets, as in NGGP.
    """

    def __init__(
        self,
        *,
        inducing: int | None = None,
        hidden_inducing: int | None = None,
        draws: int = 2,
        start_spread: float = 0.1,
        start_noise: float = 0.3,
        warp: Warp | None = None,
        **kwargs: Any,
    ) -> None:
        hidden = LogLengthscales(inducing=hidden_inducing, spread=start_spread)
        super().__init__(
            StochasticGP(hidden, Paciorek(), draws=draws, inducing=inducing, start_noise=start_noise, warp=warp),
            **kwargs,
        )
