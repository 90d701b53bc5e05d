from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from fsreg.errors import InputError


class Predictive(ABC):
    """The distribution of the targets at each query point, with shape `(tasks, points)`.

    `quantile`, `cdf` and `log_prob` act point by point, and broadcast over leading dimensions of their argument.
    """

    has_density = True
    has_joint = False

    @property
    @abstractmethod
    def mean(self) -> Tensor: ...

    @property
    @abstractmethod
    def variance(self) -> Tensor: ...

    @property
    def std(self) -> Tensor:
        return self.variance.sqrt()

    @property
    def median(self) -> Tensor:
        return self.quantile(0.5)

    @abstractmethod
    def quantile(self, level: float | Tensor) -> Tensor: ...

    @abstractmethod
    def cdf(self, y: Tensor) -> Tensor: ...

    def position(self, y: Tensor) -> Tensor:
        """`cdf`, but drawn evenly across a jump, so that it is uniform if `y` follows this distribution."""
        return self.cdf(y)

    @abstractmethod
    def log_prob(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def crps(self, y: Tensor) -> Tensor:
        """The continuous ranked probability score of `y`, `(tasks, points)`."""

    def joint_log_prob(self, y: Tensor, mask: Tensor | None = None) -> Tensor:
        """The log density of all of a task's targets together, `(tasks,)`."""
        raise InputError("this model has no joint distribution over its query points")

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape `(*shape, tasks, points)`: joint over the points where the model has a joint distribution."""
        mean = self.mean
        return self.quantile(torch.rand(*shape, *mean.shape, dtype=mean.dtype, device=mean.device))


class PointEstimate(Predictive):
    """The answer of a model that gives no uncertainty."""

    has_density = False

    def __init__(self, value: Tensor) -> None:
        self.value = value

    @property
    def mean(self) -> Tensor:
        return self.value

    @property
    def median(self) -> Tensor:
        return self.value

    def _refuse(self, *args: object, **kwargs: object) -> Tensor:
        raise InputError("this model gives point estimates only: use `mean`, or train a model with a density")

    variance = property(_refuse)
    quantile = cdf = log_prob = crps = sample = _refuse
