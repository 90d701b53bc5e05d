"""What all training tasks together say about the target, by kernel ridge regression on embeddings."""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fsreg.pieces import in_pieces

MAX_ROWS = 2000
_FOLDS = 32
_TASK_SHARES = (0.0, 0.3, 1.0)
_NOISES = (0.01, 0.05, 0.25, 1.0)


@dataclass
class CrossFittedRidge:
    """A row of a training group is estimated without that group's fold, so its error is like a new group's.

    Attributes:
        rows: The training embeddings, whose mean squared length is about 1.
        groups: Each one's task, or whatever else must be held out together.
        weights: `(folds + 1, rows)`: without each fold, and lastly with all.
        level: The mean target.
    """

    rows: Tensor
    groups: Tensor
    weights: Tensor
    level: float

    @classmethod
    def fit(cls, embeddings: Tensor, groups: Tensor, y: np.ndarray, *, are_tasks: bool) -> Self:
        """From at most `MAX_ROWS` rows. The noise, and the part of a task that is its own, are cross-validated."""
        rows = embeddings.half()
        target = torch.from_numpy(y.clip(*np.quantile(y, [0.01, 0.99], method="nearest")))
        level, group = float(target.mean()), groups.unique(return_inverse=True)[1]
        fold, shared = group % _FOLDS, _kernel(torch.cdist(rows.double(), rows.double()))
        same = (group[:, None] == group).double()
        task_mean = same / same.sum(1, keepdim=True) * are_tasks
        between = float((task_mean @ (target - level)).square().mean() / (target.var(correction=0) + 1e-300))

        def solve(share: float, noise: float) -> tuple[float, Tensor]:
            covariance = shared + same * (share * shared + 2 * between) + noise * torch.eye(len(rows))
            weights = _fold_weights(torch.cholesky_inverse(torch.linalg.cholesky(covariance)), target, fold)
            errors = (shared * weights[fold]).sum(1) + level - target
            return float((errors - task_mean @ errors).abs().mean()), weights  # a support will tell its task's level

        fits = (solve(*setting) for setting in product(_TASK_SHARES if are_tasks else [0.0], _NOISES))
        return cls(rows, groups, min(fits, key=lambda fit: fit[0])[1], level)

    def estimate(self, embeddings: Tensor, groups: Tensor | None) -> Tensor:
        """`(n, 2)`: the estimate, and the distance to the nearest training row that informs it."""
        known, group = self.groups.unique(return_inverse=True)
        rows, row_folds, folds = self.rows.double(), group % _FOLDS, torch.full((len(embeddings),), -1)
        if groups is not None:
            folds = folds.where(~torch.isin(groups, known), torch.searchsorted(known, groups) % _FOLDS)

        def piece(embeddings: Tensor, fold: Tensor) -> Tensor:
            distance = torch.cdist(embeddings.double(), rows)
            estimate = self.level + (_kernel(distance) * self.weights[fold]).sum(1)
            return torch.stack([estimate, distance.masked_fill(row_folds == fold[:, None], 1e3).amin(1)], 1)

        return in_pieces(piece, embeddings, folds, numbers_each=len(rows))


def _kernel(distance: Tensor) -> Tensor:
    return 1 + 2 * (-distance.square() / 4).exp()


def _fold_weights(precision: Tensor, y: Tensor, fold: Tensor) -> Tensor:
    """The weights K⁻¹(y − ȳ) without each fold in turn, and then with all, from the one inverse K⁻¹.

    Each has its own ȳ. Otherwise a fold's estimates would be low just when its targets are high, and give them away.
    """
    each = []
    for index in range(int(fold.max()) + 2):
        held = fold == index
        weights = precision @ (y - y[~held].mean().nan_to_num())
        each.append(weights - precision[:, held] @ torch.linalg.solve(precision[held][:, held], weights[held]))
    return torch.stack(each)
