"""The base of the variational GPs, and the four baselines of the TDGP article."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from fsreg.inference.model import TrainedModel
from fsreg.nn.gibbs import Paciorek
from fsreg.nn.variational.base import LatentGP
from fsreg.nn.variational.collapsed import CollapsedGP
from fsreg.nn.variational.maps import Lengthscales, LogLengthscales, Network, Residual, default_kernel
from fsreg.nn.variational.stochastic import StochasticGP
from fsreg.nn.warps import Warp


class VariationalGP(TrainedModel):
    """A sparse GP on a latent space, trained by an evidence lower bound.

    Args:
        regressor: The method's maths.
        inducing: Inducing points of the output GP. By default 50, or as many as there are training inputs.
        start_noise: The noise's starting standard deviation, in standard deviations of the target.
        warp: A warp of the targets, as in NGGP.
        robust: Leave out gross errors, follow each task's own noise, keep to the target's bounds, and recalibrate.
        drift: How fast uncertainty grows past the training inputs' range, as a multiple of the usual. 0 turns it off.
    """

    regressor: LatentGP

    def __init__(
        self,
        regressor: LatentGP,
        *,
        inducing: int | None = None,
        start_noise: float = 0.3,
        warp: Warp | None = None,
        robust: bool = False,
        drift: float = 1.0,
        **kwargs: Any,
    ) -> None:
        regressor.set_output(inducing=inducing, start_noise=start_noise, warp=warp)
        regressor.robust, regressor.recalibrate, regressor.drift = robust, robust, drift
        super().__init__(regressor, **kwargs)


class SparseGP(VariationalGP):
    """Titsias's collapsed sparse GP, with a lengthscale for each input."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(CollapsedGP(Lengthscales()), **kwargs)


class VariationalDKL(VariationalGP):
    """Variational deep kernel learning: a network, batch normalisation, then a sparse GP.

    Args:
        widths: Units in each hidden layer of the network.
        latent: The network's outputs. By default as many as there are inputs, up to 16.
        kernel: The kernel on those outputs. By default, RBF with a lengthscale for each.
    """

    def __init__(
        self,
        *,
        widths: Sequence[int] = (500, 50),
        latent: int | None = None,
        kernel: nn.Module | None = None,
        **kwargs: Any,
    ) -> None:
        network, kernel = Network(widths=widths, latent=latent), default_kernel() if kernel is None else kernel
        super().__init__(StochasticGP(network, kernel, draws=1), **kwargs)


class DeepGP(VariationalGP):
    """The compositional deep GP, with one hidden layer and doubly stochastic inference.

    Args:
        latent: GPs in the hidden layer. By default as many as there are inputs, up to 16.
        kernel: The output GP's kernel. By default, RBF with a lengthscale for each latent dimension.
        hidden_inducing: Inducing points of the hidden layer. By default 25.
        draws: Draws of each latent point in a training step.
        start_spread: The hidden layer's starting uncertainty, relative to its prior's.
    """

    def __init__(
        self,
        *,
        latent: int | None = None,
        kernel: nn.Module | None = None,
        hidden_inducing: int | None = None,
        draws: int = 2,
        start_spread: float = 0.1,
        **kwargs: Any,
    ) -> None:
        hidden = Residual(latent=latent, inducing=hidden_inducing, spread=start_spread)
        super().__init__(StochasticGP(hidden, default_kernel() if kernel is None else kernel, draws=draws), **kwargs)


class NonStationaryGP(VariationalGP):
    """The deeply non-stationary GP: Paciorek's kernel, whose log lengthscales are GPs themselves.

    Args:
        hidden_inducing: Inducing points of the lengthscales' GPs. By default 25.
        draws: Draws of each point's lengthscales in a training step.
        start_spread: The log lengthscales' starting uncertainty, relative to their prior's.
    """

    def __init__(
        self, *, hidden_inducing: int | None = None, draws: int = 2, start_spread: float = 0.1, **kwargs: Any
    ) -> None:
        hidden = LogLengthscales(inducing=hidden_inducing, spread=start_spread)
        super().__init__(StochasticGP(hidden, Paciorek(), draws=draws), **kwargs)
