"""DKT and NGGP: an exact GP on learned features, whose targets NGGP warps first."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fsreg.distributions import Gaussian, Predictive
from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError
from fsreg.nn.adapters import Adapters
from fsreg.nn.block_gp import BlockGP
from fsreg.nn.clock import Clock
from fsreg.nn.extrapolation import trust
from fsreg.nn.features import Features
from fsreg.nn.gp import GaussianProcess
from fsreg.nn.objectives import Density, RobustDensity, SquaredError
from fsreg.nn.regressor import DataSummary, Posterior
from fsreg.nn.tabular import TabularNet
from fsreg.nn.warped import WarpedRegressor

_WIDEST = 2.0  # standard deviations of the target, past which a spread earns no more weight


class DeepKernelGP(WarpedRegressor):
    """z = f⁻¹(y; h) follows a GP on h, which is backbone(x) and whatever the adapters add.

    Args:
        objective: Scores a query point.
        marginal: Whether to train on the joint likelihood of support and query, in place of that score.
        recalibrate: Whether to widen intervals that held too seldom in validation.
    """

    warp_reads_inputs = False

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
        self.takes_censoring = isinstance(objective, RobustDensity) and not marginal
        self.robust, self.reads_blocks = gp.robust, not marginal

    def build(self, data: DataSummary) -> None:
        if self.warp is not None and isinstance(self.objective, SquaredError):
            raise InputError("a warp shapes a density, which the objective squared_error does not train")
        if data.blocks:
            self.gp, data = BlockGP(self.gp, data.blocks), data.without_blocks()
        self.objective.build(data)
        is_learned = any(True for _ in self.features.parameters()) or isinstance(self.features.backbone, TabularNet)
        time = data.forecast_time if is_learned and self.trains_on_query else None
        self.clock = None if time is None else Clock(time)
        features = self.features.build_for(data if self.clock is None else self.clock.summary(data))
        for adapter in self.adapters.each():
            adapter.build(features, data)
        widths = [features + sum(adapter.width for adapter in self.adapters.each())]
        if self.gp.reads_inputs:
            if len(data.shape) > 1:
                raise InputError("input_kernel reads the raw inputs, so it needs vectors and not images")
            widths.append(data.shape[0])
        self.gp.build(widths)
        has_network = is_learned or any(a.is_network for a in self.adapters.each())
        self.build_target(data, data.shape[0] if self.warp_reads_inputs else sum(widths), learned=has_network)
        self.priors: list[Any] = [part for part in self.modules() if hasattr(part, "negative_log_prior")]
        self.training_points = max(data.training_points, 1)

    def initialize(self, sample: Points) -> None:
        sample = replace(sample, x=self._split(sample.x)[0])
        self.features.initialize(sample)
        for part in (self.clock, self.warp, *self.adapters.each()):
            if part is not None:
                part.initialize(sample)

    def _split(self, x: Tensor) -> tuple[Tensor, ...]:
        """The ordinary features, and then any blocks, which only the GP reads."""
        return x.tensor_split([-self.gp.block_width], -1) if isinstance(self.gp, BlockGP) else (x,)

    def _now(self, support: Points) -> Posterior:
        return {} if self.clock is None else {"now": self.clock.now(support)}

    def _features(self, x: Tensor, state: Posterior) -> Tensor:
        return self.features(x if self.clock is None else self.clock(x, state["now"]))

    def _join(self, features: Tensor, added: list[Tensor], x: Tensor) -> Tensor:
        """The h that the GP sees."""
        parts = [features, *added, x] if self.gp.reads_inputs else [features, *added]
        return torch.cat([part.double() for part in parts], -1) if len(parts) > 1 else features.double()

    def _context(self, h: Tensor, x: Tensor) -> Tensor:
        """What the warp sees."""
        return x.flatten(2) if self.warp_reads_inputs else h

    def _at_queries(self, x: Tensor, state: Posterior) -> Tensor:
        """h at points that are not in the support."""
        features = self._features(x, state)
        return self._join(features, self.adapters(features, state), x)

    def _with_excess(self, h: Tensor, x: Tensor, state: Posterior) -> Tensor:
        """h, and what the GP needs to know of points outside the training range."""
        if self.range is None:
            return h
        parts, level = [h, self.range(x) * self.features.relevance()], self.gp.noise_level
        if self.gp.noise_form == "learned":
            parts.append(self.range.continued(lambda x: level(self._at_queries(x, state)), x, level(h))[..., None])
        return torch.cat(parts, -1)

    def _uncensored(self, h: Tensor, z: Tensor, support: Points) -> Tensor:
        if support.censoring is None:
            return z
        return self.gp.uncensored(h, z, support.present, support.censoring, *self._split(support.x)[1:])

    def loss(self, episodes: Episodes) -> Tensor:
        support, query = map(self.without_stray_inputs, (episodes.support, episodes.query))
        return self.predictive_loss(support, query) if self.trains_on_query else self.marginal_loss(support.join(query))

    forward = loss

    def _penalty(self) -> Tensor | float:
        """Each training point's share of −log p(parameters), so that the priors fade as the data grow."""
        return sum((part.negative_log_prior() for part in self.priors), 0.0) / self.training_points

    def marginal_loss(self, points: Points) -> Tensor:
        """−[log N(z; m, K + σ²I) + Σ log ∂z/∂y], per point: the papers' objective."""
        h = self._join(self.features(points.x), [], points.x)
        z, log_slope = self.latent_in_training(points.continuous_y, self._context(h, points.x))
        if self.robust:
            points = replace(points, mask=points.present & (self.gp.outliers(h, z, points.present) < 0.5))
        log_joint = self.gp.log_marginal_likelihood(h, z, points.mask) + points.masked(log_slope).sum(-1)
        return self._penalty() - log_joint / points.count

    def predictive_loss(self, support: Points, query: Points) -> Tensor:
        """The objective's mean over the query, given the support. One pass of the backbone and warp serves both."""
        n, (x, *blocks) = support.size, self._split(torch.cat([support.x, query.x], 1))
        state: Posterior = {}
        features, added = self._features(x, self._now(support)), []
        if self.adapters:
            state, to_support = self.adapters.condition(features[:, :n], support)
            added = [torch.cat(pair, 1) for pair in zip(to_support, self.adapters(features[:, n:], state), strict=True)]
        h, targets = self._join(features, added, x), self.objective.targets(query)
        context = self._context(h, x)
        y, log_scale = self.adapters.rescale(torch.cat([support.y, *targets], 1), state)
        z, log_slope = self.latent_in_training(y, torch.cat([context] + [context[:, n:]] * (len(targets) - 1), 1))
        latent = Gaussian(*self.gp(h, self._uncensored(h[:, :n], z[:, :n], support), support.mask, *blocks))
        losses = self.objective.loss(latent, z[:, n:], log_slope[:, n:] + log_scale, query) + self._penalty()
        return query.average(losses * self._weights(latent, context[:, n:]) if self.robust else losses)

    @torch.no_grad()
    def _weights(self, latent: Gaussian, context: Tensor) -> Tensor:
        """The root of each prediction's spread, as in β-NLL.

        The likelihood alone would trade large errors where the target is uncertain for digits where it is not.
        """
        if self.warp is None:
            return latent.std.sqrt()
        low, high = self.warp.to_target(torch.stack([latent.mean - latent.std, latent.mean + latent.std]), context)
        return ((high - low) / 2).clamp(min=0, max=_WIDEST).sqrt()

    def condition(self, support: Points) -> Posterior:
        x, *blocks = self._split(support.x)
        features = self._features(x, now := self._now(support))
        familiar = None if self.range is None else trust(self.range(x)) > 0.5
        state, added = self.adapters.condition(features, support, familiar)
        h = self._join(features, added, x)
        z = self.latent(self.adapters.rescale(support.y, state)[0], self.faded(self._context(h, x), x))
        h = self._with_excess(h, x, now | state)
        posterior = (
            now | state | self.gp.condition(h, self._uncensored(h, z, support)[..., None], support.mask, *blocks)
        )
        if self.robust:
            posterior |= self.verdicts(support, posterior["outliers"])
        return posterior

    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        return self.target_distribution(*self.latent_gaussian(posterior, x), posterior)

    def latent_gaussian(self, posterior: Posterior, x: Tensor) -> tuple[Gaussian, Tensor]:
        """The distribution of z at `x`, and the warp's context there."""
        x, *blocks = self._split(x)
        h = self._at_queries(x, posterior)
        seen = self._with_excess(h, x, posterior)
        mean, variance = self.gp.marginals(posterior, seen, *blocks)
        latent = Gaussian(mean[..., 0], variance, partial(self.gp.joint_covariance, posterior, seen, *blocks))
        return self.widened(latent, posterior, x), self.faded(self._context(h, x), x)

    def target_distribution(self, latent: Gaussian, context: Tensor, posterior: Posterior) -> Predictive:
        """The distribution of y, given that of z."""
        return self.objective.output(self.adapters.restore(self.unwarp(latent, context), posterior))

    def diagnostics(self) -> dict[str, Tensor | float]:
        return self.gp.diagnostics() | super().diagnostics()
