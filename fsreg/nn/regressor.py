"""The contract between a method's maths and the LightningModule that trains it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor, nn

from fsreg.distributions import Predictive
from fsreg.episodes import Episodes, Points
from fsreg.nn.blocks import Block

Posterior = dict[str, Tensor]
"""What a regressor has learned from each task's support. Plain tensors, so that a checkpoint can hold it."""


@dataclass(kw_only=True)
class DataSummary:
    """What the maths knows of its training data.

    Attributes:
        shape: The shape of one encoded input: `(features,)` or `(channels, height, width)`.
        y_mean: The target's mean, which standardising subtracts.
        y_std: The target's standard deviation, by which standardising divides.
        target: The target's name.
        period: After this much a circular target repeats; it lies in [0, period).
        single_task: Whether the data is one regression problem, and not many tasks.
        training_points: Labelled points in the training split.
        training_tasks: How many tasks they are of. 0 if tasks are generated, or cut from a series.
        grid: If all training targets lie on an even grid: the lowest, the highest and the step.
        blocks: The wide groups of features, such as a fingerprint, with which an input ends.
        bounds: The lowest and highest possible target, each infinite if there is none.
        bounds_stated: Whether the user gave them. Otherwise they are inferred, and a support can lift them.
        y_range: The lowest and highest training target, strays aside, standardised.
        x_range: Each feature's lowest training value and each one's highest, standardised. None for images.
        binary: The positions of the features that take no more than two values.
        forecast_time: Where the tasks are forecasts past the training times, the position of the time.
    """

    shape: tuple[int, ...]
    y_mean: float
    y_std: float
    target: str = "y"
    period: float | None = None
    single_task: bool = False
    training_points: int = 0
    training_tasks: int = 0
    grid: list[float] | None = None
    bounds: tuple[float, float] | None = None
    blocks: list[Block] = field(default_factory=list)
    bounds_stated: bool = False
    y_range: list[float] | None = None
    x_range: list[list[float]] | None = None
    binary: list[int] | None = None
    forecast_time: int | None = None

    def categories(self) -> list[slice]:
        """The place of each column of categories: flags of which every training row has one."""
        return []

    def without_blocks(self) -> Self:
        ordinary = self.shape[0] - sum(block["width"] for block in self.blocks)
        return replace(self, shape=(ordinary, *self.shape[1:]), blocks=[])


class Regressor(nn.Module, ABC):
    """A few-shot method. Inputs arrive standardised in float32 and targets standardised in float64."""

    conditions_on_support = True
    """False for a method that only knows the data that it was trained on."""

    takes_censoring = False
    """True for a method that reads `Points.censoring`."""

    robust = False
    """True for a method that leaves out gross errors, and keeps to the target's bounds."""

    members = 1
    """How many models train side by side, and predict as one."""

    reads_blocks = False
    """False for a method that is given only the ordinary features of its inputs."""

    trains_on_query = False
    """True for a method whose loss scores the query alone."""

    @abstractmethod
    def build(self, data: DataSummary) -> None:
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
        """The distribution of the targets at `x`, `(tasks, points, ...)`."""

    def bound(self, distribution: Predictive, posterior: Posterior) -> Predictive:
        """Keep a prediction, which is now in the target's own units, within the target's bounds."""
        return distribution

    def held_out(self, posterior: Posterior, fold: Tensor) -> Posterior:
        """The posterior in which only the member `fold`, `(tasks,)`, predicts each task."""
        return posterior

    def outliers(self, posterior: Posterior) -> Tensor | None:
        """Each support point's probability of being a gross error, `(tasks, points)`, for a method that tells."""
        return None

    def control_solver(self, episodes: Episodes, average: Callable[[Tensor], Tensor]) -> None:
        """Called every few steps, for a method with a numerical solver to check. `average` reduces over ranks."""

    def calibration(self, coverage: float, sem: float, mse: float) -> Posterior:
        """Entries to add to every posterior, given the validation tasks' scores.

        Args:
            coverage: How often the 90% intervals held.
            sem: The standard error of that.
            mse: The mean squared error, standardised.
        """
        return {}

    def diagnostics(self) -> dict[str, Tensor | float]:
        """Scalars for the dashboard, such as `noise`, the noise's standard deviation in standardised units."""
        return {}
