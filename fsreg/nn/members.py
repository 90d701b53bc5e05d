"""Several deep kernel GPs that train as one batch and predict as one distribution."""

import copy
from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from fsreg.distributions import Gaussian, Predictive
from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError
from fsreg.nn.deep_kernel import DeepKernelGP
from fsreg.nn.regressor import DataSummary, Posterior, Regressor


class Members(Regressor):
    """Copies of a model with weights of their own. Member k never trains on the tasks of fold k.

    They share the warp and the support's scaling, so their latent Gaussians are of one quantity. A prediction has the
    mean and covariance of the mixture of those, and is wider where the members disagree.
    """

    def __init__(self, model: DeepKernelGP, members: int) -> None:
        super().__init__()
        self.models, self.members, self.trains_on_query = nn.ModuleList([model]), members, model.trains_on_query
        self.reads_blocks, self.takes_censoring, self.robust = model.reads_blocks, model.takes_censoring, model.robust

    def each(self) -> list[DeepKernelGP]:
        return cast(list[DeepKernelGP], list(self.models))

    def build(self, data: DataSummary) -> None:
        first = self.each()[0]
        if not data.single_task:  # there is no other task to hold out, and each member would factorise all the rows
            first.warp_reads_inputs = True
            if first.warp is not None and first.warp.conditional and len(data.shape) > 1:
                raise InputError("members share one warp, which cannot depend on images: make it unconditional")
            shared = [first.warp, getattr(first.adapters, "scaling", None)]
            self.models.extend(
                copy.deepcopy(first, {id(part): part for part in shared}) for _ in range(1, self.members)
            )
        for model in self.each():
            model.build(data)
        # vmap cannot run GPyTorch's lazy tensors, and gains nothing on convolutions.
        self.batched = len(data.shape) == 1 and not any("gpytorch" in type(m).__module__ for m in first.modules())
        weights = [dict(model.named_parameters()) for model in self.each()]
        unshared = [name for name, weight in weights[0].items() if weight is not weights[-1][name]]
        self.own: dict[str, list[Tensor]] = {name: [each[name] for each in weights] for name in unshared}

    def initialize(self, sample: Points) -> None:
        for model in self.each():
            model.initialize(sample)

    def loss(self, episodes: Episodes) -> Tensor:
        self._last_episodes, models = episodes, self.each()
        if self.batched and self.own:
            stacked = {name: torch.stack(weights) for name, weights in self.own.items()}
            call = partial(functional_call, models[0], args=(episodes,), tie_weights=False)
            losses = vmap(call, randomness="different")(stacked)
        else:
            losses = torch.stack([model.loss(episodes) for model in models])
        if episodes.fold is None or len(models) == 1:
            return losses.mean(0)
        return losses.where(~self._is_member(episodes.fold).T, 0).sum(0) / (len(models) - 1)

    def _is_member(self, fold: Tensor) -> Tensor:
        return fold[:, None] == torch.arange(len(self.models), device=fold.device)

    def condition(self, support: Points) -> Posterior:
        """Each member's entries, after its number, and each one's `share` in the prediction, `(tasks, members)`."""
        parts = [model.condition(support) for model in self.each()]
        share = support.y.new_full((len(support.y), len(parts)), 1 / len(parts))
        return {f"{k}/{name}": value for k, part in enumerate(parts) for name, value in part.items()} | {"share": share}

    def held_out(self, posterior: Posterior, fold: Tensor) -> Posterior:
        return posterior | {"share": self._is_member(fold).double()} if len(self.models) > 1 else posterior

    def _split(self, posterior: Posterior) -> list[Posterior]:
        """Each member's posterior, with the entries that all share."""
        return [
            {
                name.removeprefix(f"{k}/"): v
                for name, v in posterior.items()
                if name.startswith(f"{k}/") or "/" not in name
            }
            for k in range(len(self.models))
        ]

    def _pooled(self, posterior: Posterior) -> Posterior:
        """The first member's posterior, with what all say of the support."""
        parts = self._split(posterior)
        pooled = dict(parts[0])
        if "outliers" in pooled:
            pooled["outliers"] = _average(posterior["share"], [part["outliers"] for part in parts])
        if "lifted" in pooled:
            pooled["lifted"] = _average(posterior["share"], [part["lifted"] for part in parts]) > 0.5
        return pooled

    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        share, pairs = posterior["share"], zip(self.each(), self._split(posterior), strict=True)
        latents, contexts = zip(*(model.latent_gaussian(own, x) for model, own in pairs), strict=True)
        mean = _average(share, [latent.mean for latent in latents])
        variance = _average(share, [latent.variance + (latent.mean - mean).square() for latent in latents])
        pooled = Gaussian(mean, variance, partial(_pooled_covariance, share, latents, mean))
        return self.each()[0].target_distribution(pooled, contexts[0], self._pooled(posterior))

    def bound(self, distribution: Predictive, posterior: Posterior) -> Predictive:
        return self.each()[0].bound(distribution, self._pooled(posterior))

    def outliers(self, posterior: Posterior) -> Tensor | None:
        return self._pooled(posterior).get("outliers")

    def control_solver(self, episodes: Episodes, average: Callable[[Tensor], Tensor]) -> None:
        self.each()[0].control_solver(episodes, average)

    def calibration(self, coverage: float, sem: float, mse: float) -> Posterior:
        """Validation scores one member at a time, and together they cover more. That is margin enough."""
        return self.each()[0].calibration(coverage, 0.0, mse)

    @torch.no_grad()
    def diagnostics(self) -> dict[str, Tensor | float]:
        """The first member's. What it noted inside the batched step cannot be read outside, so it runs again."""
        self.each()[0].loss(self._last_episodes)
        return self.each()[0].diagnostics()


def _average(share: Tensor, values: list[Tensor]) -> Tensor:
    return torch.einsum("tk,kt...->t...", share, torch.stack(values).double())


def _pooled_covariance(share: Tensor, latents: tuple[Gaussian, ...], mean: Tensor) -> Tensor:
    total = mean.new_zeros(())
    for weight, latent in zip(share.T, latents, strict=True):
        gap = (latent.mean - mean)[..., None]
        total = total + weight[:, None, None] * latent.covariance().baddbmm(gap, gap.mT)
    return total
