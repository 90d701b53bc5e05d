from collections.abc import Callable

import torch
from torch import Tensor

from fsreg.distributions import Gaussian, Predictive, Warped
from fsreg.episodes import Episodes
from fsreg.nn.regressor import Regressor
from fsreg.nn.warps import Warp


class WarpedRegressor(Regressor):
    """A method that models z = f⁻¹(y; h) for an optional warp f. Without one, z = y."""

    warp: Warp | None

    def latent_in_training(self, y: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """z and log ∂z/∂y, by the warp's quickest route."""
        return (y, torch.zeros_like(y)) if self.warp is None else self.warp(y, h)

    def latent(self, y: Tensor, h: Tensor) -> Tensor:
        return y if self.warp is None else self.warp.to_latent(y, h)[0]

    def unwarp(self, latent: Gaussian, h: Tensor) -> Predictive:
        """The distribution of y, given that of z."""
        return latent if self.warp is None else Warped(latent, self.warp, h)

    @torch.no_grad()
    def control_solver(self, episodes: Episodes, average: Callable[[Tensor], Tensor]) -> None:
        def losses() -> Tensor:
            y = episodes.support.y
            with torch.random.fork_rng([y.device] if y.is_cuda else []):  # so that calls differ in the solver alone
                return self.loss(episodes)

        if self.warp is not None:
            self.warp.control_error(losses, average)

    def diagnostics(self) -> dict[str, Tensor | float]:
        return {} if self.warp is None else {**self.warp.diagnostics()}
