"""Deep kernel transfer for a target that is an angle."""

import math

import torch
from torch import Tensor, nn

from fsreg.distributions import Affine, Histogram, Predictive
from fsreg.distributions.transformed import Angle
from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError
from fsreg.nn.adapters.neighbors import harmonics
from fsreg.nn.features import Features
from fsreg.nn.gp import GaussianProcess
from fsreg.nn.regressor import DataSummary, Posterior, Regressor


class CircularGP(Regressor):
    """A GP on the harmonics e_k(θ) = (cos kθ, sin kθ), turned into a density on the circle.

    From the posterior means μ_k and their variance, a small network forms a mixture of distributions
    p(θ) ∝ exp Σ_k κ_k ⟨μ_k, e_k(θ)⟩. Higher harmonics let a symmetric object have several peaks. The density is
    constant within each of `bins` arcs, so it is normalised exactly.
    """

    trains_on_query = True

    def __init__(
        self,
        backbone: nn.Module | None,
        gp: GaussianProcess,
        *,
        harmonics: int,
        components: int,
        bins: int,
        centred: bool,
    ) -> None:
        super().__init__()
        self.features, self.gp = Features(backbone), gp
        self.harmonics, self.components, self.bins = harmonics, components, bins
        self.centred = centred
        self.head = nn.Sequential(nn.Linear(harmonics + 1, 32), nn.SiLU(), nn.Linear(32, components * (harmonics + 1)))
        self.head.double()

    def build(self, data: DataSummary) -> None:
        if data.period is None:
            raise InputError("a circular model needs a target with a period, and this data has none")
        self.start, self.period = -data.y_mean / data.y_std, data.period / data.y_std
        self.gp.build([self.features.build(data.shape)], outputs=2 * self.harmonics)

    def _turns(self, y: Tensor) -> Tensor:
        return ((y - self.start) / self.period) % 1

    def _condition(self, h: Tensor, support: Points) -> Posterior:
        return self.gp.condition(h, harmonics(self._turns(support.y), self.harmonics).flatten(-2), support.mask)

    def _distribution(self, posterior: Posterior, h: Tensor) -> Histogram:
        mean, variance = self.gp.marginals(posterior, h)
        mean = mean.unflatten(-1, (self.harmonics, 2))
        evidence = torch.cat([mean.square().sum(-1), variance.log()[..., None]], -1)
        shape = (self.components, self.harmonics + 1)
        weights, log_concentrations = self.head(evidence).unflatten(-1, shape).split([1, self.harmonics], -1)
        centres = (torch.arange(self.bins, dtype=h.dtype, device=h.device) + 0.5) / self.bins
        natural = (2 * log_concentrations).clamp(max=6).exp()[..., None] * mean.unsqueeze(-3)
        logits = natural.flatten(-2) @ harmonics(centres, self.harmonics).flatten(-2).T
        return Histogram((logits.log_softmax(-1) + weights.log_softmax(-2)).logsumexp(-2))

    def loss(self, episodes: Episodes) -> Tensor:
        support, query = episodes.support, episodes.query
        h = self.features(torch.cat([support.x, query.x], 1)).double()
        distribution = self._distribution(self._condition(h[:, : support.size], support), h[:, support.size :])
        return math.log(self.period) - query.average(distribution.log_prob(self._turns(query.continuous_y)))

    def condition(self, support: Points) -> Posterior:
        return self._condition(self.features(support.x).double(), support)

    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        turns = self._distribution(posterior, self.features(x).double())
        return Affine(Angle(turns) if self.centred else turns, self.start, self.period)

    def diagnostics(self) -> dict[str, Tensor | float]:
        return self.gp.diagnostics()
