"""Few-shot baselines that are not GPs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

from fsreg.distributions import Gaussian, PointEstimate, Predictive
from fsreg.episodes import Episodes, Points
from fsreg.nn.adapters import SupportSummary
from fsreg.nn.backbones import MLP, MetaRegularized
from fsreg.nn.features import Features
from fsreg.nn.regressor import DataSummary, Posterior, Regressor


class SupportAverage(Regressor):
    """Predicts the support's mean everywhere, and a learned level where there is no support."""

    trains_on_query = True

    def build(self, data: DataSummary) -> None:
        self.level = nn.Parameter(torch.zeros((), dtype=torch.float64))

    def loss(self, episodes: Episodes) -> Tensor:
        query = episodes.query
        return query.average((self.predict(self.condition(episodes.support), query.x).mean - query.y) ** 2)

    def condition(self, support: Points) -> Posterior:
        return {"level": support.average(support.y).where(support.present.any(-1), self.level)}

    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        return PointEstimate(posterior["level"][:, None].expand(x.shape[:2]))


class GradientAdaptation(Regressor):
    """A network that takes gradient steps on each task's support, all tasks at once.

    Only `head` adapts; `backbone` is shared. With `trains_on_query`, training differentiates through those steps
    (MAML). Without it, training fits all tasks pooled (feature transfer).
    """

    def __init__(self, backbone: nn.Module | None, head: nn.Module, *, steps: int, rate: float) -> None:
        super().__init__()
        self.features, self.head = Features(backbone), nn.Sequential(head, nn.Flatten(), nn.LazyLinear(1))
        self.has_backbone, self.steps, self.rate, self.trains_on_query = backbone is not None, steps, rate, True

    def build(self, data: DataSummary) -> None:
        width = self.features.build(data.shape)
        Features(self.head).build((width,) if self.has_backbone else data.shape)

    def _inputs(self, x: Tensor) -> Tensor:
        return self.features(x).float() if self.has_backbone else x

    def _output(self, weights: Posterior, inputs: Tensor) -> Tensor:
        return functional_call(self.head, weights, (inputs,))[..., 0].double()

    def _adapted(self, inputs: Tensor, y: Tensor, share: Tensor) -> Posterior:
        """One task's weights after the steps. `share` is each point's part in the mean squared error."""
        weights: Posterior = dict(self.head.named_parameters())
        for _ in range(self.steps if len(y) else 0):
            gradients = grad(lambda w: (share * (self._output(w, inputs) - y) ** 2).sum())(weights)
            weights = {name: weight - self.rate * gradients[name] for name, weight in weights.items()}
        return weights

    def loss(self, episodes: Episodes) -> Tensor:
        if self.trains_on_query:
            points = episodes.query
            estimate = self.predict(self.condition(episodes.support), points.x).mean
        else:
            points = episodes.support.join(episodes.query)
            estimate = self.head(self._inputs(points.x).flatten(0, 1)).view_as(points.y)
        return points.average((estimate - points.y) ** 2)

    def condition(self, support: Points) -> Posterior:
        share = support.present / support.present.sum(-1, keepdim=True).clamp(min=1)
        return vmap(self._adapted, randomness="same")(self._inputs(support.x), support.y, share)

    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        return PointEstimate(vmap(self._output, randomness="same")(posterior, self._inputs(x)))


class NeuralProcess(Regressor):
    """The conditional neural process (Garnelo et al., 2018): a Gaussian decoded from an average over the support."""

    trains_on_query = True

    def __init__(self, backbone: nn.Module | None, *, width: int, bayesian: bool) -> None:
        super().__init__()
        self.width, self.bayesian = width, bayesian
        self.features = Features(None if backbone is None else self._network(backbone))

    def _network(self, layers: nn.Module) -> Any:
        return MetaRegularized(layers) if self.bayesian else layers

    def build(self, data: DataSummary) -> None:
        self.summary = SupportSummary(self.width, hidden=self.width)
        self.summary.encoder, self.summary.decoder = map(self._network, (self.summary.encoder, self.summary.decoder))
        self.summary.eval().build(self.features.build(data.shape), data)
        self.summary.train()
        head = nn.Sequential(nn.SiLU(), MLP(widths=(self.width,), features=2, activation="silu"))
        self.head = Features(self._network(head))
        self.head.build((self.width,))

    def loss(self, episodes: Episodes) -> Tensor:
        """β-NLL: by the likelihood alone, a large variance excuses the mean from learning."""
        query = episodes.query
        predicted = self.predict(self.condition(episodes.support), query.x)
        return -query.average(predicted.std.detach() * predicted.log_prob(query.continuous_y))

    def condition(self, support: Points) -> Posterior:
        return self.summary.summarize(self.features(support.x), support)

    def predict(self, posterior: Posterior, x: Tensor) -> Gaussian:
        mean, raw_std = self.head(self.summary(self.features(x), posterior)).double().unbind(-1)
        return Gaussian(mean, (1e-3 + F.softplus(raw_std)) ** 2)
