"""Whether what a data module holds out was also held out when a checkpoint was trained."""

from typing import Any

import numpy as np

from fsreg.datamodules.base import EpisodicData
from fsreg.errors import TooFewToSplit
from fsreg.inputs.schema import Schema


def training_statistics(data: EpisodicData) -> list[float]:
    """Numbers that change with the rows that are trained on."""
    y = data.splits.train.points()[1].double()
    return _statistics(len(y), y.mean().item(), y.std(correction=0).item(), data.schema.x_mean)


def _statistics(points: int, y_mean: float, y_std: float, x_mean: list[float]) -> list[float]:
    return [points, y_mean, y_std, float(np.cos(np.arange(len(x_mean))) @ x_mean)]


def may_have_trained_on(schema: Schema, config: dict[str, Any], data: EpisodicData) -> bool:
    """Whether the data's validation or test tasks could be among the training tasks of a checkpoint's model.

    The fingerprint stands for the source, and the statistics of the training rows for the way that it was split.
    """
    try:
        fingerprint = data.splits.fingerprint
    except TooFewToSplit:  # so it is not the training table
        return True
    if "training_statistics" in config:
        same_rows = np.allclose(config["training_statistics"], training_statistics(data), rtol=1e-7, atol=1e-12)
    else:  # the model's scaling stands in, which in format 1 was fitted on stray targets too
        scaled, given = (_statistics(s.training_points, s.y_mean, s.y_std, s.x_mean) for s in (schema, data.schema))
        same_rows = any(np.allclose(scaled, one, rtol=1e-7, atol=1e-12) for one in (given, training_statistics(data)))
    same_source, stored = config.get("fingerprint", fingerprint) == fingerprint, config.get("data", {})
    same_class = stored.get("class_path", stored.get("class", "")).rpartition(".")[2] == type(data).__name__
    # What is left is generated tasks, or another benchmark with a split of its own.
    is_unrelated = not (same_source or data.has_random_split or (same_class and hasattr(data, "path")))
    return not (same_rows and same_source) and not is_unrelated
