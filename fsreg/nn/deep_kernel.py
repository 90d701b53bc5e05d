"""DKT and NGGP: an exact GP on learned features, whose targets NGGP warps first."""

from statistics import NormalDist

import torch
from torch import Tensor, nn

from fsreg.distributions import Gaussian, Predictive
from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError
from fsreg.nn.adapters import Adapters
from fsreg.nn.features import Features
from fsreg.nn.gp import GaussianProcess
from fsreg.nn.objectives import Density, SquaredError
from fsreg.nn.regressor import DataSummary, Posterior
from fsreg.nn.warped import WarpedRegressor


class DeepKernelGP(WarpedRegressor):
    """z = f⁻¹(y; h) follows a GP on h, which is backbone(x) and whatever the adapters add.

    Args:
        objective: Scores a query point.
        marginal: Whether to train on the joint likelihood of support and query, in place of that score.
        recalibrate: Whether to widen intervals that held too seldom in validation.
    """

    def __init__(
        self,
        backbone: nn.Module | None,
        gp: GaussianProcess,
        adapters: Adapters,
        objective: Density,
        *,
        marginal: bool,
        recalibrate: bool,
    ) -> None:
        super().__init__()
        if marginal and adapters:
            raise InputError(
                "support_scaling, summary_features and neighbor_features read the support's labels, which would "
                "then score themselves under the marginal likelihood: set objective to predictive"
            )
        self.features, self.gp = Features(backbone), gp
        self.register_module("warp", None)  # a stopped run's optimiser lists its parameters before the adapters'
        self.adapters = adapters
        self.objective, self.trains_on_query, self.recalibrate = objective, not marginal, recalibrate

    def build(self, data: DataSummary) -> None:
        if self.warp is not None and isinstance(self.objective, SquaredError):
            raise InputError("a warp shapes a density, which the objective squared_error does not train")
        self.objective.build(data)
        features = self.features.build(data.shape)
        for adapter in self.adapters.each():
            adapter.build(features, data)
        widths = [features + sum(adapter.width for adapter in self.adapters.each())]
        if self.gp.reads_inputs:
            if len(data.shape) > 1:
                raise InputError("input_kernel reads the raw inputs, so it needs vectors and not images")
            widths.append(data.shape[0])
        self.gp.build(widths)
        if self.warp is not None:
            self.warp.build(sum(widths))

    def initialize(self, sample: Points) -> None:
        for adapter in self.adapters.each():
            adapter.initialize(sample)

    def _join(self, features: Tensor, added: list[Tensor], x: Tensor) -> Tensor:
        """The h that the GP and the warp see."""
        parts = [features, *added, x] if self.gp.reads_inputs else [features, *added]
        return torch.cat([part.double() for part in parts], -1) if len(parts) > 1 else features.double()

    def loss(self, episodes: Episodes) -> Tensor:
        if self.trains_on_query:
            return self.predictive_loss(episodes.support, episodes.query)
        return self.marginal_loss(episodes.support.join(episodes.query))

    def marginal_loss(self, points: Points) -> Tensor:
        """−[log N(z; m, K + σ²I) + Σ log ∂z/∂y], per point: the papers' objective."""
        h = self._join(self.features(points.x), [], points.x)
        z, log_slope = self.latent_in_training(points.continuous_y, h)
        return -(self.gp.log_marginal_likelihood(h, z, points.mask) + points.masked(log_slope).sum(-1)) / points.count

    def predictive_loss(self, support: Points, query: Points) -> Tensor:
        """The objective's mean over the query, given the support. One pass of the backbone and warp serves both."""
        n = support.size
        support_features, features = self.features(torch.cat([support.x, query.x], 1)).tensor_split([n], 1)
        state, added = self.adapters.condition(support_features, support)
        support_h = self._join(support_features, added, support.x)
        h = self._join(features, self.adapters(features, state), query.x)
        targets = self.objective.targets(query)
        y, log_scale = self.adapters.rescale(torch.cat([support.y, *targets], 1), state)
        z, log_slope = self.latent_in_training(y, torch.cat([support_h] + [h] * len(targets), 1))
        mean, variance = self.gp.marginals(self.gp.condition(support_h, z[:, :n, None], support.mask), h)
        latent = Gaussian(mean[..., 0], variance)
        return query.average(self.objective.loss(latent, z[:, n:], log_slope[:, n:] + log_scale))

    def condition(self, support: Points) -> Posterior:
        features = self.features(support.x)
        state, added = self.adapters.condition(features, support)
        h = self._join(features, added, support.x)
        z = self.latent(self.adapters.rescale(support.y, state)[0], h)
        return state | self.gp.condition(h, z[..., None], support.mask)

    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        features = self.features(x)
        h = self._join(features, self.adapters(features, posterior), x)
        mean, variance = self.gp.marginals(posterior, h)
        widen = posterior.get("inflation", h.new_ones(1, 1))
        latent = Gaussian(
            mean[..., 0], widen * variance, lambda: widen[..., None] * self.gp.joint_covariance(posterior, h)
        )
        return self.objective.output(self.adapters.restore(self.unwarp(latent, h), posterior))

    def calibration(self, coverage: float) -> Posterior:
        """Widen the latent variance until the validation tasks' coverage would be 90%. It is never narrowed."""
        ratio = NormalDist().inv_cdf(0.95) / NormalDist().inv_cdf(0.5 + min(max(coverage, 0.5), 0.9) / 2)
        return {"inflation": torch.tensor([[ratio**2]], dtype=torch.float64)} if self.recalibrate else {}

    def diagnostics(self) -> dict[str, Tensor | float]:
        return self.gp.diagnostics() | super().diagnostics()
