import math
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist

import torch
from torch import Tensor

from fsreg.distributions import Gaussian, Predictive, Warped
from fsreg.episodes import Episodes, Points
from fsreg.nn.bounds import Bounds
from fsreg.nn.extrapolation import TrainingRange, trust
from fsreg.nn.regressor import DataSummary, Posterior, Regressor
from fsreg.nn.warps import Warp

_DOUBT = 20.0
_WEIGHTS_AN_INPUT = 2.0


class WarpedRegressor(Regressor):
    """A method that models z = f⁻¹(y; h) for an optional warp f. Without one, z = y."""

    warp: Warp | None
    drift = 1.0
    recalibrate = False

    def build_target(self, data: DataSummary, context: int, *, learned: bool) -> None:
        """Create the bounds, the training range, and the warp for a context of this width.

        Args:
            learned: Whether the kernel reads a learned map of the inputs. Otherwise it knows how to extrapolate.
        """
        learned = learned or (self.warp is not None and self.warp.conditional)
        self.range = TrainingRange(data, self.drift) if data.x_range and learned and self.drift else None
        self.bounds = Bounds(data)
        self.training_tasks = data.training_tasks if data.training_tasks and not data.single_task else math.inf
        # A single task's rows have chosen the weight of each input, and so fit better than new ones will.
        weights = _WEIGHTS_AN_INPUT * (data.shape[0] + 1) if data.single_task else 0
        self.optimism = min(weights / max(data.training_points, 1), 1.0)
        if self.warp is not None:
            self.warp.build(context)
            if data.y_range:
                self.warp.set_range(*data.y_range)

    def without_stray_inputs(self, points: Points) -> Points:
        """Training points far outside the training range have a mistyped input, and a robust method masks them."""
        if not self.robust or self.range is None:
            return points
        excess = self.range(points.x[..., : self.range.ends.shape[1]])
        return replace(points, mask=points.present & (excess.abs() < self.drift).all(-1))

    def faded(self, context: Tensor, x: Tensor) -> Tensor:
        """The warp's context in prediction, where `x` may lie outside the training range."""
        return context if self.range is None or self.warp is None else self.warp.faded(context, trust(self.range(x)))

    def verdicts(self, support: Points, outliers: Tensor) -> Posterior:
        """What a robust method's posterior says of the support, given each point's chance of being a gross error."""
        trusted = support.present & (outliers < 0.5)
        # What a few tasks seem to share is itself in doubt, which matters less as the support grows.
        doubt = 1 + self.optimism + _DOUBT / (self.training_tasks * (2 + trusted.sum(1, keepdim=True).double()))
        return {"outliers": outliers, "lifted": self.bounds.lifted_by(support.y, trusted), "doubt": doubt}

    def calibration(self, coverage: float, sem: float, mse: float) -> Posterior:
        """Widen the latent variance until the validation tasks' coverage would be 90%.

        Only a robust model is ever narrowed, and only to 93%.
        A conditional warp holds much of the noise. Where it fades, the validation tasks' `misfit` takes its place.
        """
        held = min(max(coverage - sem, 0.5), 0.98)  # a few tasks, which also chose the checkpoint, vouch for less
        wanted = min(max(held, 0.9), 0.93 if self.robust else 1.0)
        ratio = NormalDist().inv_cdf(0.5 + wanted / 2) / NormalDist().inv_cdf(0.5 + held / 2)
        entries = {"inflation": ratio**2} if self.recalibrate else {}
        if self.range is not None and self.warp is not None and self.warp.conditional:
            entries["misfit"] = mse
        return {name: torch.tensor([[value]], dtype=torch.float64) for name, value in entries.items()}

    def widened(self, latent: Gaussian, posterior: Posterior, x: Tensor) -> Gaussian:
        """`latent` at `x`, with what `verdicts` and `calibration` add."""
        if not posterior.keys() & {"doubt", "inflation", "misfit"}:
            return latent
        factor = posterior.get("doubt", latent.mean.new_ones(1, 1)) * posterior.get("inflation", 1.0)
        noise = posterior["misfit"] * (1 - trust(self.range(x))) if self.range and "misfit" in posterior else None
        return latent.widened(factor, noise)

    def outliers(self, posterior: Posterior) -> Tensor | None:
        return posterior.get("outliers")

    def bound(self, distribution: Predictive, posterior: Posterior) -> Predictive:
        if not (self.robust and self.bounds):
            return distribution
        return self.bounds.censor(distribution, posterior["lifted"])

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
