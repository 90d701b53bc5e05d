"""Prediction for users: arrays, data frames or images in, and a distribution in their own units out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fsreg.distributions import Affine, Predictive
from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.inference.cautions import input_cautions, joined, warn_of
from fsreg.inputs.base import as_finite_tensor, as_tensor
from fsreg.inputs.labels import as_targets, in_order_of, index_of
from fsreg.inputs.schema import Schema, Standardizer
from fsreg.nn.regressor import Posterior, Regressor

if TYPE_CHECKING:
    import pandas as pd

POINT_SUMMARIES = ["mean", "median"]


class Prediction:
    """Each query point's distribution. Shapes are `(points,)`, or `(tasks, points)` for several tasks.

    `quantile`, `cdf`, `log_prob` and `crps` act point by point, and broadcast over their argument's leading dimensions.

    Attributes:
        caution: A text for each point: empty unless it or its task's support is unlike the training data.
    """

    def __init__(
        self, distribution: Predictive, caution: np.ndarray, dtype: torch.dtype, device: torch.device, index: Any = None
    ) -> None:
        self.distribution, self.caution, self.shape = distribution, caution, torch.Size(caution.shape)
        self.dtype, self.device = dtype, device
        self.index = index  # of the query's rows, by which a series of targets is aligned

    def _evaluate(self, function: Callable[[], Tensor]) -> Tensor:
        with torch.inference_mode():
            values = function()
        values = values.to(self.dtype, copy=True)  # an ordinary tensor, which users may change in place
        return values.squeeze(-2) if len(self.shape) == 1 else values

    def _argument(self, values: Any, name: str) -> Tensor:
        values = as_tensor(in_order_of(self.index, values, name), f"the values of {name}")
        if values.isnan().any():
            raise InputError(f"{name} holds NaN")
        try:
            values = values.expand(np.broadcast_shapes(values.shape, self.shape))
        except ValueError as error:
            shapes = f"{name} has shape {tuple(values.shape)} and the prediction {tuple(self.shape)}"
            raise InputError(f"{shapes}: the query points are the last dimension") from error
        values = values.to(self.device, torch.float64)
        return values.unsqueeze(-2) if len(self.shape) == 1 else values

    @property
    def mean(self) -> Tensor:
        return self._evaluate(lambda: self.distribution.mean)

    @property
    def variance(self) -> Tensor:
        return self._evaluate(lambda: self.distribution.variance)

    @property
    def std(self) -> Tensor:
        return self._evaluate(lambda: self.distribution.std)

    @property
    def median(self) -> Tensor:
        return self._evaluate(lambda: self.distribution.median)

    def quantile(self, level: Any) -> Tensor:
        """At a level in [0, 1]. A list or 1-D array of levels adds a leading dimension; tensors broadcast."""
        if not isinstance(level, Tensor) and np.ndim(level) == 1:
            level = torch.tensor(list(level), dtype=torch.float64).view(-1, *[1] * len(self.shape))
        level = self._argument(level, "the level")
        if ((level < 0) | (level > 1)).any():
            raise InputError("a quantile's level must be between 0 and 1, such as 0.95")
        return self._evaluate(lambda: self.distribution.quantile(level))

    def cdf(self, y: Any) -> Tensor:
        return self._evaluate(lambda: self.distribution.cdf(self._argument(y, "y")))

    def log_prob(self, y: Any) -> Tensor:
        return self._evaluate(lambda: self.distribution.log_prob(self._argument(y, "y")))

    def crps(self, y: Any) -> Tensor:
        """The continuous ranked probability score of `y` at each point."""
        y = self._argument(y, "y")
        return self._evaluate(
            lambda: torch.stack([self.distribution.crps(one) for one in y[None].flatten(0, -3)]).view_as(y)
        )

    def sample(self, shape: Sequence[int] | int = ()) -> Tensor:
        """Draws with `shape` in front, joint over a task's query points where the model has a joint distribution."""
        return self._evaluate(lambda: self.distribution.sample([shape] if isinstance(shape, int) else shape))

    def to_frame(self, quantiles: Sequence[float] = (0.05, 0.95)) -> "pd.DataFrame":
        """A row for each query point, with the columns that the `predict` command adds."""
        import pandas as pd

        names = summary_names(quantiles)
        values = self._evaluate(lambda: summarize(self.distribution, quantiles)).flatten(1).T.cpu().numpy()
        index = (
            self.index
            if len(self.shape) == 1
            else pd.MultiIndex.from_product(map(range, self.shape), names=["task", "point"])
        )
        frame = pd.DataFrame(values, index, names)
        return frame[names if self.distribution.has_density else POINT_SUMMARIES].assign(caution=self.caution.ravel())


def summary_names(quantiles: Sequence[float]) -> list[str]:
    """The names of `summarize`'s rows: 0.05 gives `q05`, and 0.025 `q02.5`."""
    if not all(0 < level < 1 for level in quantiles) or len(set(quantiles)) < len(quantiles):
        raise InputError("quantiles must be different levels between 0 and 1, such as 0.95")
    return ["mean", "std", "median", *(f"q{'0' * int(level < 0.1)}{round(100 * level, 8):g}" for level in quantiles)]


def summarize(distribution: Predictive, quantiles: Sequence[float]) -> Tensor:
    """The mean, deviation, median and quantiles, `(summaries, tasks, points)`. A point estimate has no spread."""
    mean = distribution.mean
    if not distribution.has_density:
        return torch.stack([mean, torch.zeros_like(mean), *[mean] * (1 + len(quantiles))])
    return torch.stack(
        [mean, distribution.std, *distribution.quantile(mean.new_tensor([0.5, *quantiles])[:, None, None])]
    )


@dataclass
class Adapted:
    """A model that has seen a support set. Each `predict` reuses the one factorisation."""

    regressor: Regressor
    schema: Schema
    standardizer: Standardizer
    posterior: Posterior
    tasks: int = 1
    batched: bool = False
    dtype: torch.dtype = torch.float64
    cautions: np.ndarray | None = None  # of each task's support

    @property
    def device(self) -> torch.device:
        return self.standardizer.x_mean.device

    def distribution(self, x: Tensor) -> Predictive:
        """The distribution at encoded inputs `(tasks, points, ...)`, in the target's units and differentiable."""
        distribution = self.regressor.predict(self.posterior, self.standardizer.inputs(x := x.to(self.device)))
        distribution = Affine(distribution, self.schema.y_mean, self.schema.y_std)
        if self.schema.outcomes is not None:
            return self.schema.outcomes.to_user(x, distribution)
        return self.regressor.bound(distribution, self.posterior)

    @torch.no_grad()
    def predict(self, query_x: Any) -> Prediction:
        """At `(points, ...)`, or at each task's own points, `(tasks, points, ...)`."""
        x, batched = _encode(self.schema, query_x, "query_x")
        return self.predict_encoded(x, batched=batched, index=_row_index(query_x, x))

    def predict_encoded(self, x: Tensor, *, batched: bool, index: Any = None) -> Prediction:
        if len(x) not in (1, self.tasks):
            raise InputError(f"query_x has {len(x)} tasks, and the support has {self.tasks}")
        x = x.to(self.device).expand(self.tasks, *x.shape[1:])
        shape = x.shape[0 if batched or self.batched else 1 : 2]
        caution = input_cautions(self.schema, x.flatten(0, 1)).reshape(x.shape[:2])
        caution = caution if self.cautions is None else joined(caution, self.cautions[:, None])
        warn_of(caution)
        return Prediction(self.distribution(x), caution.reshape(shape), self.dtype, self.device, index)


def as_points(schema: Schema, support_x: Any, support_y: Any, mask: Any = None) -> tuple[Points, bool]:
    """A checked support set, and whether it came with a task dimension."""
    x, batched = _encode(schema, support_x, "support_x")
    index, expected = _row_index(support_x, x), tuple(x.shape[0 if batched else 1 : 2])
    support_y, mask = in_order_of(index, support_y, "support_y"), in_order_of(index, mask, "mask")
    if isinstance(support_y, np.ma.MaskedArray) and mask is None and support_y.shape == expected:
        support_y, mask = support_y.filled(0), ~np.ma.getmaskarray(support_y)
    support_y, censoring = as_targets(schema.encoder, support_y)
    y = as_finite_tensor(support_y, "the values of support_y")
    if tuple(y.shape) not in (expected, (*expected, 1)):
        raise InputError(f"support_y has shape {tuple(y.shape)}, and support_x calls for {expected}")
    if mask is not None and np.shape(mask) != expected:
        raise InputError(f"mask has shape {tuple(np.shape(mask))}, and support_x calls for {expected}")
    mask = None if mask is None else as_finite_tensor(mask, "the values of mask").bool().reshape(x.shape[:2])
    sides = None if censoring is None else torch.tensor(censoring, dtype=torch.int8)[None]
    return Points(x, y.reshape(x.shape[:2]), mask, censoring=sides), batched


def _row_index(inputs: Any, x: Tensor) -> Any:
    """The index of the rows of `inputs`. A series that is one row is indexed by column instead."""
    return index_of(inputs) if x.shape[1] > 1 else None


def _encode(schema: Schema, inputs: Any, name: str) -> tuple[Tensor, bool]:
    if schema.outcomes is not None:
        raise InputError("this model has several targets: call predict_table(support, query) with data frames")
    try:
        x = schema.encoder.encode(inputs)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    batched = x.dim() > len(schema.shape) + 1
    return (x if batched else x[None]), batched
