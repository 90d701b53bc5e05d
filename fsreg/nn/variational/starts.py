"""Starting values."""

import math

import torch
from torch import Tensor, nn

from fsreg.errors import InputError
from fsreg.nn.regressor import DataSummary

_POINTS_FOR_K_MEANS = 10_000


def check_positive(**options: float | None) -> None:
    """Refuse a model option that is set and is not above zero."""
    for name, value in options.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"model.{name} must be above 0, not {value}")


def softplus_parameter(value: float, *shape: int) -> nn.Parameter:
    """A positive quantity, trained as the argument of softplus."""
    return nn.Parameter(torch.full(shape, value + math.log(-math.expm1(-value)), dtype=torch.float64))


def count_inducing(asked: int | None, default: int, data: DataSummary, *, option: str) -> int:
    """How many inducing inputs a layer has. Only the default shrinks to fit small data."""
    if asked is None:
        return min(default, data.training_points)
    if not 1 <= asked <= data.training_points:
        raise InputError(
            f"{asked:,} inducing points do not suit {data.training_points:,} training inputs: "
            f"set --model.{option} between 1 and {data.training_points}"
        )
    return asked


def k_means(x: Tensor, count: int) -> Tensor:
    """`count` distinct centres for the points `x`, `(..., features)`. They depend on torch's random state."""
    from scipy.cluster.vq import kmeans2

    points = x.detach().flatten(0, -2).cpu()
    points = points[torch.randperm(len(points))[: max(_POINTS_FOR_K_MEANS, count)]].unique(dim=0)
    if len(points) <= count:  # inputs with few distinct values: the spare centres go near them
        spare = points[torch.randint(len(points), (count - len(points),))]
        return torch.cat([points, spare + 0.1 * torch.randn_like(spare)]).to(x)
    centres, _ = kmeans2(points.numpy(), count, minit="++", seed=int(torch.randint(2**31, ())))
    return torch.from_numpy(centres).to(x)


def principal_directions(x: Tensor, count: int) -> Tensor:
    """Unit rows `(count, features)`: the principal directions of `x`, then random ones if it has too few."""
    points = x.flatten(0, -2)
    principal = torch.linalg.svd(points - points.mean(0), full_matrices=False).Vh[:count]
    random = x.new_empty(count - len(principal), x.shape[-1]).normal_()
    return torch.cat([principal, nn.functional.normalize(random)])
