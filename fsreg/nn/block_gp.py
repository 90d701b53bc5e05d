"""The GP for inputs that end in blocks: photos' embeddings, and molecules' fingerprints and measurements."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsreg.distributions.linalg import check_size, factorize, factorize_in_place, whiten
from fsreg.nn.blocks import Block
from fsreg.nn.censoring import past_limits
from fsreg.nn.extrapolation import drift, drift_variance
from fsreg.nn.gp import MIN_NOISE_VARIANCE, GaussianProcess
from fsreg.nn.gross_errors import COMPANY, error_chance
from fsreg.nn.regressor import Posterior
from fsreg.nn.related_tasks import RelatedTasks
from fsreg.nn.tanimoto import sparse_tanimoto
from fsreg.pieces import in_pieces

_VARIANCES = {"noise": [1.0], "features": [0.3], "fingerprint": [0.2, 0.1], "embedding": [0.2, 0.05]}
_VARIANCES["measurements"] = [0.1]
"""The starting variances of the terms that each part of an input adds."""

_LEAD = 2.0
_COUPLING = 4
_MOST_WEIGHED = 256  # support points that choose the variances


class _Rows(NamedTuple):
    """Points, as the kernel sees them. `related` is the output of `RelatedTasks`, or empty."""

    h: Tensor
    related: Tensor

    def first(self, count: int) -> "_Rows":
        return _Rows(self.h[:, :count], self.related[:, :count])


class BlockGP(GaussianProcess):
    """Adds terms on the blocks to the kernel on h, and lets each task's support weigh all terms.

    A fingerprint adds the Tanimoto kernel and its fourth power, and an embedding a smooth and a rough Matérn kernel.
    Measurements add a mean and a linear kernel. These terms are multiplied by a learned correlation on h, so that a
    molecule may act differently at another dose or on another target.

    Tasks differ in which terms matter, so there are several learned sets of variances, which a task averages by their
    evidence. The variances also follow the support's spread.

    Args:
        gp: The GP on h, not yet built.
    """

    active: Tensor
    start: Tensor

    def __init__(self, gp: GaussianProcess, blocks: list[Block]) -> None:
        kernel, input_kernel = [*gp.unbuilt, None][:2]
        super().__init__(kernel, input_kernel, gp.mean_form, gp.noise_form, modulation=gp.modulation, robust=gp.robust)  # type: ignore[arg-type]
        self.blocks = {block["kind"]: block for block in blocks}
        self.block_width = sum(block["width"] for block in blocks)
        # Parameters have one shape with or without measurements, so that one model can start from another.
        parts = [part for part, variances in _VARIANCES.items() for _ in variances]
        active = [i for i, part in enumerate(parts) if part in ("noise", "features", *self.blocks)]
        usual = torch.tensor([variance for variances in _VARIANCES.values() for variance in variances]).log()
        self.register_buffer("active", torch.tensor(active), persistent=False)
        self.register_buffer("start", usual + _LEAD * torch.eye(len(parts)), persistent=False)  # each term leads a set
        self.sets = nn.Parameter(torch.zeros(len(parts), len(parts)))
        self.shared = nn.Parameter(torch.zeros(len(parts)))
        self.log_odds = nn.Parameter(torch.zeros(len(parts)))
        names = ["log_level", "log_lengths", "log_spread", "log_points", "mean_power", "log_trust", "log_degrees"]
        self.raw = nn.ParameterDict({name: torch.zeros(()) for name in names})
        if "fingerprint" in self.blocks:
            self.related = RelatedTasks(sum(block["bins"] for block in blocks if block["kind"] == "measurements"))

    def build(self, widths: list[int], outputs: int = 1) -> None:
        self.coupling = nn.Linear(sum(widths), _COUPLING, bias=False)
        nn.init.normal_(self.coupling.weight, std=0.1 / sum(widths) ** 0.5)
        super().build(widths, outputs)

    def _parts(self, blocks: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.blocks, blocks.split([block["width"] for block in self.blocks.values()], -1), strict=True))

    def _compare(self, a: Tensor, b: Tensor) -> list[Tensor]:
        """What no parameter changes: the fingerprints' similarities and the embeddings' distances, `(tasks, n, m)`."""
        first, second, compared = self._parts(a), self._parts(b), []
        if block := self.blocks.get("fingerprint"):
            compared.append(sparse_tanimoto(first["fingerprint"], second["fingerprint"], block["bins"]))
        if "embedding" in self.blocks:
            compared.append(torch.cdist(first["embedding"].double(), second["embedding"].double()))
        return compared

    def _rows(self, state: Posterior, h: Tensor, blocks: Tensor, to_support: list[Tensor]) -> _Rows:
        if "related_chosen" not in state:
            return _Rows(h, h[..., :0])
        return _Rows(h, self.related(state, self._parts(blocks)["measurements"], to_support[0]))

    def _terms(self, a: _Rows, b: _Rows, compared: list[Tensor]) -> Tensor:
        """Each term of the function's covariance, in the order of `_VARIANCES`, `(tasks, terms, n, m)`."""
        first, second = (self._points(rows.h[..., : self.width]) for rows in (a, b))
        terms = []
        if "fingerprint" in self.blocks:
            terms += [compared[0], compared[0].square().square()]
        if "embedding" in self.blocks:
            distance = compared[-1] * self.raw["log_lengths"].exp()
            terms += [(1 + 2 * distance) * (-2 * distance).exp(), (-distance).exp()]
        if a.related.shape[-1]:  # what no related task measured is like its neighbours
            unknown = a.related[..., 1:2] @ b.related[..., 1:2].mT * compared[0]
            terms.append(unknown + a.related[..., 2:] @ b.related[..., 2:].mT)
        left, right = (F.normalize(F.pad(self.coupling(h), (1, 0), value=1), dim=-1) for h in (first.h, second.h))
        coupling = left @ right.mT
        terms = [self.kernel(first.h, second.h), *(coupling * term for term in terms)]
        if first.amplitude is None or second.amplitude is None:
            return torch.stack(terms, 1)
        return torch.stack(terms, 1) * (first.amplitude[..., None] * second.amplitude[:, None])[:, None]

    def _weighed(self, variances: Tensor, terms: Tensor, a: _Rows, b: _Rows) -> Tensor:
        """The function's covariance `(tasks, sets, n, m)`, for variances `(tasks, sets, 1 + terms)`."""
        weighed = (variances[..., 1 : 1 + terms.shape[1]] @ terms.flatten(2)).unflatten(2, terms.shape[2:])
        if (of_a := self._excess(a.h)) is not None and (of_b := self._excess(b.h)) is not None:
            weighed = weighed + drift(of_a, of_b)[:, None]
        return weighed + self.raw["log_level"].exp()

    def _noise(self, variances: Tensor, h: Tensor) -> Tensor:
        """`(tasks, sets, points)`."""
        return variances[..., :1] * self.noise(h)[:, None] + MIN_NOISE_VARIANCE

    def _noisy(self, variances: Tensor, terms: Tensor, rows: _Rows) -> Tensor:
        return self._weighed(variances, terms, rows, rows) + self._noise(variances, rows.h).diag_embed()

    def _prior(self, variances: Tensor, rows: _Rows, compared: list[Tensor]) -> Tensor:
        """The noisy targets' covariance under one set of variances, built in pieces."""

        def piece(h: Tensor, related: Tensor, *compared: Tensor) -> Tensor:
            some = _Rows(h, related)
            return self._weighed(variances, self._terms(some, rows, list(compared)), some, rows)[:, 0]

        covariance = in_pieces(piece, *rows, *compared, numbers_each=rows.h.shape[:2].numel(), dim=1)
        covariance.diagonal(dim1=-2, dim2=-1).add_(self._noise(variances, rows.h)[:, 0])
        return covariance

    def _mean(self, state: Posterior, rows: _Rows) -> Tensor:
        mean = (
            state["anchor"] + (self.mean(rows.h)[..., 0] - state["anchor"]) * state["spread"] ** self.raw["mean_power"]
        )
        return mean + rows.related[..., 0] * state["spread"] if rows.related.shape[-1] else mean

    def _sets(self) -> Tensor:
        return (self.start + self.shared + self.sets).index_select(0, self.active).index_select(1, self.active).exp()

    @torch.no_grad()
    def _among_few(
        self, judge: Callable[..., Tensor], h: Tensor, compared: list[Tensor], z: Tensor, *others: Tensor
    ) -> Tensor:
        """`judge(covariance, mean, z, *others)` on a few points at a time, under a prior that reads no target."""
        variances, results = self._sets().mean(0).expand(len(h), 1, -1), [z[:, :0]]
        for few in (slice(first, first + COMPANY) for first in range(0, z.shape[1], COMPANY)):
            rows = _Rows(h[:, few], h[:, few, :0])
            covariance = self._noisy(variances, self._terms(rows, rows, [c[:, few, few] for c in compared]), rows)[:, 0]
            results.append(judge(covariance, self.mean(rows.h)[..., 0], *(part[:, few] for part in (z, *others))))
        return torch.cat(results, 1)

    def uncensored(self, h: Tensor, z: Tensor, mask: Tensor, sides: Tensor, blocks: Tensor) -> Tensor:  # type: ignore[override]
        return z.where(sides == 0, self._among_few(past_limits, h, self._compare(blocks, blocks), z, mask, sides))

    def _read(self, h: Tensor, z: Tensor, present: Tensor, mask: Tensor, blocks: Tensor) -> Posterior:
        """The support's `spread`, the mean's level on it, and what it says of the related tasks."""
        count = mask.sum(1, keepdim=True)
        level, anchor = (v.where(mask, 0).sum(1, keepdim=True) / count.clamp(min=1) for v in (z, self.mean(h)[..., 0]))
        centered, points = (z - level).where(mask, 0), (self.raw["log_points"] + 1).exp()
        squares = centered.square().sum(1, keepdim=True) + points * (2 * self.raw["log_spread"] - 0.7).exp()
        state = {"anchor": anchor, "spread": (squares / ((count - 1).clamp(min=0) + points)).sqrt()}
        if (entries := self._parts(blocks).get("measurements")) is None:
            return state
        chosen = self.related.choose(entries, present)
        return state | self.related.condition(entries, chosen, centered / state["spread"], mask)

    def _adapt(
        self, spread: Tensor, terms: Tensor, rows: _Rows, residual: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The sets' mean under their Student-t evidence, `(tasks, 1, 1 + terms)`, and the support's covariance."""
        sets = self._sets() * spread[..., None].square()
        covariances, each = self._noisy(sets, terms, rows), sets.shape[1]
        masks = mask.repeat_interleave(each, 0)
        factors = factorize(covariances.flatten(0, 1), masks)
        misfit = whiten(factors, residual.repeat_interleave(each, 0)[..., None], masks).square().sum((1, 2))
        degrees = (self.raw["log_degrees"] + 2).exp()
        evidence = (
            -factors.diagonal(dim1=1, dim2=2).log().sum(1) - (degrees + masks.sum(1)) / 2 * (misfit / degrees).log1p()
        )
        chance = (self.log_odds[self.active] + self.raw["log_trust"].exp() * evidence.view(-1, each)).softmax(1)[
            :, None
        ]
        return chance @ sets, (chance @ covariances.flatten(2)).view(len(mask), *covariances.shape[2:])

    def condition(self, h: Tensor, z: Tensor, mask: Tensor | None, blocks: Tensor) -> Posterior:  # type: ignore[override]
        check_size(h.shape[1], "the support set")
        z, compared = z[..., 0], self._compare(blocks, blocks)
        mask = present = torch.ones_like(z, dtype=torch.bool) if mask is None else mask
        state = {"features": h, "blocks": blocks}
        if self.robust:
            state["outliers"] = self._among_few(_error_chance, h, compared, z, mask)
            mask = mask & (state["outliers"] < 0.5)
        state |= self._read(h, z, present, mask, blocks)
        rows, n = self._rows(state, h, blocks, compared), _MOST_WEIGHED
        residual, few = z - self._mean(state, rows), rows.first(n)
        terms = self._terms(few, few, [matrix[:, :n, :n] for matrix in compared])
        variances, covariance = self._adapt(state["spread"], terms, few, residual[:, :n], mask[:, :n])
        covariance = covariance if h.shape[1] <= n else self._prior(variances, rows, compared)
        if self.training:
            self._last_noise = self._noise(variances, h).detach()
            self._last_diagonal = covariance.detach().diagonal(dim1=1, dim2=2)
        factor = (factorize if torch.is_grad_enabled() or h.shape[1] <= n else factorize_in_place)(covariance, mask)
        whitened = whiten(factor, residual[..., None], mask)
        state |= {"related": rows.related, "variances": variances, "factor": factor, "whitened": whitened, "mask": mask}
        return state | {
            "task_scale": self._task_scale(whitened, mask) if self.robust else torch.ones_like(state["spread"])
        }

    def _project(self, posterior: Posterior, h: Tensor, blocks: Tensor) -> tuple[_Rows, Tensor]:
        known, compared = _Rows(posterior["features"], posterior["related"]), self._compare(posterior["blocks"], blocks)
        rows = self._rows(posterior, h, blocks, [matrix.mT for matrix in compared])
        between = self._weighed(posterior["variances"], self._terms(known, rows, compared), known, rows)[:, 0]
        return rows, whiten(posterior["factor"], between, posterior["mask"])

    def _diagonal(self, variances: Tensor, rows: _Rows) -> Tensor:
        """The function's variance, `(tasks, points)`."""
        points = self._points(rows.h)
        terms = [self._variance(points._replace(amplitude=None, excess=None))]
        terms += [torch.ones_like(terms[0])] * 2 * len(self.blocks.keys() & {"fingerprint", "embedding"})
        terms += [rows.related[..., 1:].square().sum(-1)] if rows.related.shape[-1] else []
        variance = (variances[..., 1:] @ torch.stack(terms, 1))[:, 0]
        variance = variance if points.amplitude is None else variance * points.amplitude.square()
        return variance + self.raw["log_level"].exp() + (0 if points.excess is None else drift_variance(points.excess))

    def marginals(self, posterior: Posterior, h: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        def piece(h: Tensor, blocks: Tensor) -> tuple[Tensor, Tensor]:
            rows, projection = self._project(posterior, h, blocks)
            variance = (self._diagonal(posterior["variances"], rows) - projection.square().sum(1)).clamp(min=0)
            variance = (variance + self._noise(posterior["variances"], h)[:, 0]) * posterior["task_scale"]
            return self._mean(posterior, rows)[..., None] + projection.mT @ posterior["whitened"], variance

        support = min(max(posterior["features"].shape[1], 128), 2048)
        return in_pieces(piece, h, blocks, numbers_each=len(h) * support, dim=1)

    def joint_covariance(self, posterior: Posterior, h: Tensor, blocks: Tensor) -> Tensor:  # type: ignore[override]
        rows, projection = self._project(posterior, h, blocks)
        prior = self._prior(posterior["variances"], rows, self._compare(blocks, blocks))
        return prior.baddbmm(projection.mT, projection, alpha=-1) * posterior["task_scale"][..., None]

    def forward(self, h: Tensor, z: Tensor, mask: Tensor | None, blocks: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        n = z.shape[1]
        posterior = self.condition(h[:, :n], z[..., None], mask, blocks[:, :n])
        mean, variance = self.marginals(posterior, h[:, n:], blocks[:, n:])
        return mean[..., 0], variance

    def negative_log_prior(self) -> Tensor:
        near = torch.cat([self.shared, self.log_odds, torch.stack(list(self.raw.values()))])
        prior = 0.3 * near.square().sum() + 0.5 * self.sets.square().sum() + 2 * self.coupling.weight.square().sum()
        return prior + super().negative_log_prior()


def _error_chance(covariance: Tensor, mean: Tensor, z: Tensor, mask: Tensor) -> Tensor:
    return error_chance(covariance, z - mean, z, mask)
