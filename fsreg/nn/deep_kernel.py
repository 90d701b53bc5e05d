"""DKT and NGGP: an exact GP on learned features, whose targets NGGP warps first."""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import NormalDist
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError
from fsreg.limits import MAX_GRID_STEPS
from fsreg.nn.features import Features, SupportSummary
from fsreg.nn.gp import GaussianProcess
from fsreg.nn.neighbors import NeighborFeatures
from fsreg.nn.regressor import Posterior, Regressor
from fsreg.nn.support_scaling import SupportScaling
from fsreg.nn.warps import ODEWarp, Warp
from fsreg.predictive import Affine, Gaussian, PointEstimate, Predictive, Stepped, Warped
from fsreg.schema import Schema

Objective = Literal["marginal", "predictive", "squared_error"]


class Grid(NamedTuple):
    """The values of a discrete target, in standardised units."""

    origin: float
    step: float
    values: int


class DeepKernelGP(Regressor):
    """z = f⁻¹(y; h) follows a GP on h = backbone(x). Without a warp, z = y."""

    inflation: Tensor | None

    def __init__(
        self,
        backbone: nn.Module | None,
        gp: GaussianProcess,
        *,
        objective: Objective,
        scaling: SupportScaling | None = None,
        summary_features: int = 0,
        neighbor_features: int = 0,
        recalibrate: bool = False,
        discrete: bool = False,
    ) -> None:
        super().__init__()
        if objective == "marginal" and (scaling is not None or summary_features or neighbor_features):
            raise InputError(
                "support_scaling, summary_features and neighbor_features read the support's labels, which would "
                "then score themselves under the marginal likelihood: set objective to predictive"
            )
        self.features, self.gp, self.scaling = Features(backbone), gp, scaling
        self.warp: Warp | None = None
        self.trains_on_query, self.discrete = objective != "marginal", discrete
        self.register_buffer("inflation", torch.ones((), dtype=torch.float64) if recalibrate else None)
        self.objective, self.summary_features, self.neighbor_features = objective, summary_features, neighbor_features

    def build(self, schema: Schema) -> None:
        if (self.warp is not None or self.discrete) and self.objective == "squared_error":
            raise InputError("a warp or `discrete` shapes a density, which the objective squared_error does not train")
        self.grid = _standardized_grid(schema) if self.discrete else None
        width = self.features.build(schema.shape)
        self.summary = SupportSummary(width, self.summary_features) if self.summary_features else None
        period = schema.period and schema.period / schema.y_std
        self.neighbors = NeighborFeatures(width, self.neighbor_features, period) if self.neighbor_features else None
        widths = [width + self.summary_features + self.neighbor_features]
        if len(self.gp.unbuilt) > 1:
            if len(schema.shape) > 1:
                raise InputError("input_kernel reads the raw inputs, so it needs vectors and not images")
            widths.append(schema.shape[0])
        self.gp.build(widths)
        if self.warp is not None:
            self.warp.build(sum(widths))
        if self.scaling is not None:
            self.scaling.build(schema)

    def initialize(self, sample: Points) -> None:
        if self.scaling is not None:
            self.scaling.initialize(sample)

    def _adapt(self, support: Points, features: Tensor) -> tuple[Posterior, Tensor]:
        """What the model takes from the support's labels before the GP sees them, and the support's h."""
        task: Posterior = {}
        if self.scaling is not None:
            task["shift"], task["scale"] = self.scaling(support)
            support = replace(support, y=_rescale(support.y, task))
        if self.summary is not None:
            task["summary"] = self.summary.summarize(features, support)
        nearby = None
        if self.neighbors is not None:
            posterior, nearby = self.neighbors.condition(features, support)
            task |= posterior
        return task, self._inputs(features, support.x, task, nearby)

    def _inputs(self, features: Tensor, x: Tensor, task: Posterior, nearby: Tensor | None = None) -> Tensor:
        """The h that the GP and the warp see."""
        parts = [features]
        if self.summary is not None:
            parts.append(self.summary(features, task["summary"]))
        if self.neighbors is not None:
            parts.append(self.neighbors(features, task) if nearby is None else nearby)
        if len(self.gp.widths) > 1:
            parts.append(x)
        return torch.cat([part.double() for part in parts], -1) if len(parts) > 1 else features.double()

    def loss(self, episodes: Episodes) -> Tensor:
        points = episodes.support.join(episodes.query)
        return self._loss(episodes, points, self.features(points.x))

    def _loss(self, episodes: Episodes, points: Points, features: Tensor) -> Tensor:
        if self.objective == "marginal":
            h = self._inputs(features, points.x, {})
            z, log_slope = self._warp_in_training(points.continuous_y, h)
            log_joint = self.gp.log_marginal_likelihood(h, z, points.mask)
            return -(log_joint + points.masked(log_slope).sum(-1)) / points.count

        support, query, n = episodes.support, episodes.query, episodes.support.size
        task, support_h = self._adapt(support, features[:, :n])
        query_h = self._inputs(features[:, n:], query.x, task)
        # As in prediction, the support is taken as recorded. A scored target is dequantised, or is a step's two edges.
        scored = (
            [query.continuous_y] if self.grid is None else [query.y + side * self.grid.step for side in (-0.5, 0.5)]
        )
        y, h = torch.cat([support.y, *scored], 1), torch.cat([support_h] + [query_h] * len(scored), 1)
        z, log_slope = self._warp_in_training(_rescale(y, task), h)
        mean, variance = self.gp.marginals(self.gp.condition(support_h, z[:, :n, None], support.mask), query_h)
        if self.objective == "squared_error":
            return query.average((mean[..., 0] - z[:, n:]) ** 2)
        latent = Gaussian(mean[..., 0], variance)
        if self.grid is not None:
            return math.log(self.grid.step) - query.average(latent.log_mass(*z[:, n:].chunk(2, 1)))
        log_density = latent.log_prob(z[:, n:]) + log_slope[:, n:]
        return -query.average(log_density - task["scale"].log() if "scale" in task else log_density)

    def _warp_in_training(self, y: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        return (y, torch.zeros_like(y)) if self.warp is None else self.warp(y, h)

    @torch.no_grad()
    def control_solver(self, episodes: Episodes, average: Callable[[Tensor], Tensor]) -> None:
        if not isinstance(self.warp, ODEWarp):
            return
        points = episodes.support.join(episodes.query)
        features = self.features(points.x)
        self.warp.control_error(lambda: self._loss(episodes, points, features), average)

    def condition(self, support: Points) -> Posterior:
        task, h = self._adapt(support, self.features(support.x))
        z = _rescale(support.y, task)
        if self.warp is not None:
            z, _ = self.warp.to_latent(z, h)
        return task | self.gp.condition(h, z[..., None], support.mask)

    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        h = self._inputs(self.features(x), x, posterior)
        mean, variance = self.gp.marginals(posterior, h)
        inflation = 1.0 if self.inflation is None else self.inflation
        latent = Gaussian(
            mean[..., 0], inflation * variance, lambda: inflation * self.gp.joint_covariance(posterior, h)
        )
        law: Predictive = latent if self.warp is None else Warped(latent, self.warp, h)
        if self.objective == "squared_error":  # nothing has trained the variance
            law = PointEstimate(latent.mean)
        if (grid := self.grid) is not None:
            law = Stepped(
                law,
                _rescale(h.new_tensor(grid.origin), posterior),
                grid.step / posterior.get("scale", 1.0),
                grid.values,
            )
        return Affine(law, posterior["shift"], posterior["scale"]) if "scale" in posterior else law

    def calibrate(self, coverage: float | None) -> None:
        """Widen the latent variance until the validation tasks' coverage would be 90%. It is never narrowed."""
        if self.inflation is not None:
            held = 0.9 if coverage is None else min(max(coverage, 0.5), 0.9)
            self.inflation.fill_((NormalDist().inv_cdf(0.95) / NormalDist().inv_cdf(0.5 + held / 2)) ** 2)

    def diagnostics(self) -> dict[str, Tensor | float]:
        return self.gp.diagnostics() | ({} if self.warp is None else self.warp.diagnostics())


def _rescale(y: Tensor, task: Posterior) -> Tensor:
    return (y - task["shift"]) / task["scale"] if "scale" in task else y


def _standardized_grid(schema: Schema) -> Grid:
    if schema.grid is None:
        raise InputError(
            f"model.discrete needs a target that repeats on an even grid, and the training values of "
            f"{schema.target!r} do not: round them, or leave the option out"
        )
    low, high, step = schema.grid
    if (steps := round((high - low) / step)) > MAX_GRID_STEPS:
        raise InputError(
            f"model.discrete takes an even grid of at most {MAX_GRID_STEPS} steps, and {schema.target!r} runs from "
            f"{low:g} to {high:g} in steps of {step:g}: correct any stray values, or leave the option out"
        )
    return Grid((low - schema.y_mean) / schema.y_std, step / schema.y_std, steps + 1)
