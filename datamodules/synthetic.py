"""The synthetic benchmark of the TDGP article."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsreg.datamodules.single_task import Rows, SingleTaskData
from fsreg.datamodules.sources.files import fingerprint
from fsreg.inputs import Vectors

_POINTS = 350
_C = 3.1414  # the article's constant, which is not π


class Synthetic(SingleTaskData):
    """y = sinc(t) − t², with t = 2x₁² sin(c x₁) + 2x₂ cos(c x₁) and no noise: two inputs, one latent dimension.

    The points and their division are the article's, whatever the seed.

    Args:
        folds: Parts into which the rows are divided.
        fold: Which of them, from 0, is the test set.
    """

    def __init__(self, *, folds: int = 2, fold: int | None = 0, **kwargs: Any) -> None:
        super().__init__(folds=folds, fold=fold, **kwargs)

    def read_rows(self) -> Rows:
        x = 2 * np.random.default_rng(19960111).uniform(size=(_POINTS, 2)) - 1
        t = 2 * x[:, 0] ** 2 * np.sin(_C * x[:, 0]) + 2 * x[:, 1] * np.cos(_C * x[:, 0])
        y = np.sinc(t) - t**2
        source = "generated: the TDGP article's synthetic function"
        return Rows(torch.tensor(x), torch.tensor(y), Vectors(["x1", "x2"]), source, fingerprint(x, y))

    def shuffled(self) -> Tensor:
        return torch.tensor(np.random.RandomState(42).permutation(_POINTS))
