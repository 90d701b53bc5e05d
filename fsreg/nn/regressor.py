"""The contract between a method's maths and the LightningModule that trains it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from torch import Tensor, nn

from fsreg.episodes import Episodes, Points
from fsreg.predictive import Predictive
from fsreg.schema import Schema

Posterior = dict[str, Tensor]
"""What a regressor has learned from each task's support. Plain tensors, so that a checkpoint can hold it."""


class Regressor(nn.Module, ABC):
    """A few-shot method. Inputs arrive standardised in float32 and targets standardised in float64."""

    conditions_on_support = True
    """False for a method that only knows the data that it was trained on."""

    trains_on_query = False
    """True for a method whose loss scores the query alone."""

    @abstractmethod
    def build(self, schema: Schema) -> None:
        """Create the parameters whose sizes follow from the data."""

    def initialize(self, sample: Points) -> None:
        """Set starting values from a sample of training tasks. A loaded model skips this."""

    @abstractmethod
    def loss(self, episodes: Episodes) -> Tensor:
        """Each task's training loss per point, `(tasks,)`. A step minimises its mean over all ranks' tasks."""

    @abstractmethod
    def condition(self, support: Points) -> Posterior:
        """Learn from each task's support, and mutate nothing."""

    @abstractmethod
    def predict(self, posterior: Posterior, x: Tensor) -> Predictive:
        """The law of the targets at `x`, `(tasks, points, ...)`."""

    def control_solver(self, episodes: Episodes, average: Callable[[Tensor], Tensor]) -> None:
        """Called every few steps, for a method with a numerical solver to check. `average` reduces over ranks."""

    def calibrate(self, coverage: float | None) -> None:
        """Called in training with None before each validation, then with how often its 90% intervals held."""

    def diagnostics(self) -> dict[str, Tensor | float]:
        """Scalars for the dashboard, such as `noise`, the noise's standard deviation in standardised units."""
        return {}
