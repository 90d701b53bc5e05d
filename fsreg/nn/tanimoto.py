"""The Tanimoto kernel, the usual measure of how alike two molecules' fingerprints are."""

import torch
import torch.nn.functional as F
from torch import Tensor

from fsreg.nn.blocks import unpack
from fsreg.nn.kernels import Kernel, log_parameter
from fsreg.pieces import in_pieces

_TINY = 1e-9  # makes two zero vectors alike


def tanimoto(inner: Tensor, a_squared: Tensor, b_squared: Tensor) -> Tensor:
    """⟨a, b⟩ / (‖a‖² + ‖b‖² − ⟨a, b⟩), from the inner products `(..., n, m)` and the squared lengths."""
    return (inner + _TINY) / (a_squared[..., None] + b_squared[..., None, :] - inner + _TINY)


class Tanimoto(Kernel):
    """variance · ⟨a, b⟩ / (‖a‖² + ‖b‖² − ⟨a, b⟩). On bits, that is the size of the intersection over the union's."""

    def build(self, features: int) -> None:
        self.log_variance = log_parameter(1.0)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.log_variance.exp() * tanimoto(a @ b.mT, a.square().sum(-1), b.square().sum(-1))

    def diagonal(self, a: Tensor) -> Tensor:
        return self.log_variance.exp().expand(a.shape[:-1])


def sparse_tanimoto(a: Tensor, b: Tensor, bins: int) -> Tensor:
    """The similarities `(tasks, n, m)` of packed counts, `(tasks, n, width)` and `(tasks, m, width)`.

    It compares the counts' square roots, so that a substructure's repeats add less than a new one.
    """
    if a.shape[1] == 0 or b.shape[1] == 0:
        return a.new_zeros(len(a), a.shape[1], b.shape[1], dtype=torch.float64)

    def piece(a: Tensor, b: Tensor) -> Tensor:
        (a_bins, a_counts), (b_bins, b_counts) = unpack(a), unpack(b)
        tasks, n = a.shape[:2]
        # Each of b's rows sums the few rows of a's dense transpose that its bins name.
        dense = a.new_zeros(tasks, bins, n, dtype=torch.float64)
        dense.scatter_add_(1, a_bins.mT, a_counts.mT.double().sqrt())
        rows = b_bins + bins * torch.arange(tasks, device=b.device)[:, None, None]
        weights = b_counts.flatten(0, 1).double().sqrt()
        inner = F.embedding_bag(rows.flatten(0, 1), dense.flatten(0, 1), mode="sum", per_sample_weights=weights)
        return tanimoto(inner.view(tasks, -1, n).mT, a_counts.sum(-1).double(), b_counts.sum(-1).double())

    return in_pieces(piece, a, b, numbers_each=bins * a.shape[1])
