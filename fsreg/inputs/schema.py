"""What a model knows about its data: shapes, names, and the scaling fitted on training data."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError
from fsreg.inputs.base import Encoder, restore, store
from fsreg.inputs.constants import is_constant
from fsreg.inputs.ranges import complete_categories
from fsreg.inputs.targets import infer_bounds, usual, without_strays
from fsreg.nn.regressor import DataSummary

if TYPE_CHECKING:
    from fsreg.inputs.outcomes import Outcomes

_IMAGES_FOR_SCALING = 512
_ON_GRID = 0.97


@dataclass(kw_only=True)
class Schema(DataSummary):
    """The summary of a model's data, with the way from users' inputs to it. Every checkpoint holds one.

    Attributes:
        x_mean: Each ordinary feature's or channel's mean.
        x_scale: One over its standard deviation, or zero if it never varied in training.
        ranges: What the training rows spanned: see `fsreg.inputs.ranges`. None in a model from before they were kept.
        trained_tasks: For a table, hashes of its training tasks' names and rows.
    """

    encoder: Encoder
    x_mean: list[float]
    x_scale: list[float]
    task_column: str | None = None
    ranges: dict[str, Tensor] | None = None
    trained_tasks: Tensor | None = None

    @classmethod
    def fit(cls, encoder: Encoder, x: Tensor, y: Tensor, *, step: float | None = None, **details: Any) -> Self:
        """Fit the scaling on training inputs `(points, ...)` and their targets `(points,)`."""
        points, y = len(y), y[usual(y)]
        y_std, y_mean = _spread(y[:, None])
        if y_std == 0:
            name = details.get("target", "y")
            raise InputError(
                f"the target {name!r} is {y_mean.item():g} in every training row: there is nothing to learn"
            )
        is_image, ordinary = x.dim() > 2, x.shape[1] - sum(block["width"] for block in encoder.blocks)
        some = slice(None, None, 1 + len(x) // _IMAGES_FOR_SCALING)
        features = x[some].movedim(1, -1).flatten(0, -2) if is_image else without_strays(x[:, :ordinary])
        x_std, x_mean = _spread(features)
        x_scale = x_std.reciprocal().where(x_std > 0, 0)
        details |= {
            "blocks": encoder.blocks,
            "x_mean": x_mean.tolist(),
            "x_scale": x_scale.tolist(),
            "y_mean": y_mean.item(),
            "y_std": y_std.item(),
            "y_range": ((torch.stack(y.double().aminmax()) - y_mean) / y_std).tolist(),
            "bounds": details.get("bounds") or infer_bounds(y),
            "bounds_stated": details.get("bounds") is not None,
        }
        if not is_image:
            low, high = features.aminmax(dim=0)
            details["x_range"] = ((torch.stack([low, high]) - x_mean) * x_scale).float().tolist()
            details["binary"] = ((features == low) | (features == high)).all(0).nonzero()[:, 0].tolist()
        return cls(encoder=encoder, shape=tuple(x.shape[1:]), training_points=points, grid=_grid(y, step), **details)

    @property
    def outcomes(self) -> "Outcomes | None":
        """For several targets, what makes them one. `y_mean` and the like are then of that one."""
        return getattr(self.encoder, "outcomes", None)

    def categories(self) -> list[slice]:
        return complete_categories(self.encoder, self.ranges or {})

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"encoder": store(self.encoder)}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields | {"encoder": restore(fields["encoder"])})


def _grid(y: Tensor, step: float | None) -> list[float] | None:
    if step is None:
        return None
    steps = (y.double() - y.mode().values) / step
    on_grid = y[(steps - steps.round()).abs() < 0.1]
    return [on_grid.min().item(), on_grid.max().item(), step] if len(on_grid) >= _ON_GRID * len(y) else None


def _spread(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's standard deviation, exactly zero for a constant one, and its mean."""
    std, mean = torch.std_mean(rows.double(), dim=0, correction=0)
    return std.masked_fill(torch.tensor([is_constant(column) for column in rows.double().numpy().T]), 0), mean


class Standardizer(nn.Module):
    """Applies a schema's scaling. The subtraction is in float64, so values near 1e9 keep their digits."""

    x_mean: Tensor
    x_scale: Tensor

    def __init__(self, schema: Schema, *, keep_blocks: bool = False, takes_censoring: bool = False) -> None:
        super().__init__()
        self.outcomes, self.takes_censoring = schema.outcomes, takes_censoring
        self.has_blocks, self.keep_blocks = bool(schema.blocks), keep_blocks
        self.y_mean, self.y_std, self.input_dims = schema.y_mean, schema.y_std, len(schema.shape)
        for name in ("x_mean", "x_scale"):
            values = torch.tensor(getattr(schema, name), dtype=torch.float64)
            self.register_buffer(
                name, values.float().view(-1, 1, 1) if self.input_dims > 1 else values, persistent=False
            )

    def inputs(self, x: Tensor) -> Tensor:
        if not self.has_blocks:
            return (x - self.x_mean).mul_(self.x_scale).float()
        ordinary, blocks = x.tensor_split([len(self.x_mean)], -1)
        ordinary = (ordinary - self.x_mean).mul_(self.x_scale).float()
        return torch.cat([ordinary, blocks.float()], -1) if self.keep_blocks else ordinary

    def points(self, points: Points) -> Points:
        if points.censoring is not None and not self.takes_censoring:
            raise InputError("some targets are limits, such as <0.05, which this model cannot take: use table_nggp")
        x, y = self.inputs(points.x), points.masked((self.as_one(points) - self.y_mean) / self.y_std)
        if points.mask is not None:  # whatever padding holds, it must not reach a gradient
            x = x.where(points.mask.view(*points.mask.shape, *[1] * self.input_dims), 0)
        dither, censoring = points.dither, None if points.censoring is None else points.masked(points.censoring)
        return Points(x, y, points.mask, None if dither is None else dither / self.y_std, censoring)

    def as_one(self, points: Points) -> Tensor:
        """The targets before scaling: of several outcomes, each after its own warp."""
        return points.y.double() if self.outcomes is None else self.outcomes.to_model(points.x, points.y)

    def forward(self, episodes: Episodes) -> Episodes:
        return replace(episodes, support=self.points(episodes.support), query=self.points(episodes.query))
