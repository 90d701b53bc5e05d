"""Why a prediction deserves less trust than the model's scores suggest."""

import warnings
from collections import Counter
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fsreg.episodes import Points
from fsreg.errors import CautionWarning
from fsreg.inputs.ranges import unfamiliar_inputs, unfamiliar_targets
from fsreg.inputs.schema import Schema

_MOST_NAMED = 3


def input_cautions(schema: Schema, x: Tensor) -> np.ndarray:
    """A text for each encoded row, `(rows,)`: empty unless it is unlike the training rows."""
    cautions = np.full(len(x), "", object)
    for reason, rows in unfamiliar_inputs(schema.encoder, schema.ranges or {}, x.detach().cpu()):
        if (flagged := rows.numpy()).any():
            cautions[flagged] = joined(cautions[flagged], reason)
    return cautions


def support_cautions(
    schema: Schema, support: Points, outliers: Tensor | None, name_row: Callable[[int, int], str]
) -> np.ndarray:
    """A text for each task, `(tasks,)`: empty unless its support is unlike the training rows.

    Args:
        outliers: Each point's probability of being a gross error.
        name_row: Says where a task's point came from.
    """
    cautions, support = np.full(len(support.y), "", object), support.map(Tensor.cpu)
    target = schema.target if schema.outcomes is None else "target"
    gross = support.present & (torch.tensor(False) if outliers is None else outliers.cpu() > 0.5)
    for task in gross.any(1).nonzero()[:, 0].tolist():
        rows = [name_row(task, point) for point in gross[task].nonzero()[:_MOST_NAMED, 0].tolist()]
        cautions[task] = f"the support's {target} is taken for a gross error in {' and '.join(rows)}"
    if schema.ranges is not None and support.size:
        y = support.y if schema.outcomes is None else schema.outcomes.to_model(support.x, support.y)
        trusted, points = support.present & ~gross, support.y.shape
        targets = unfamiliar_targets(schema.ranges, y) & trusted
        inputs = torch.from_numpy(input_cautions(schema, support.x.flatten(0, 1)) != "").view(points) & trusted
        for part, unlike in ((target, targets), ("input", inputs)):
            tasks = unlike.any(1).numpy()
            cautions[tasks] = joined(cautions[tasks], f"the support's {part} is unlike the training data")
        for side, bound in zip((-1, 1), schema.bounds or (), strict=False):
            tasks = ((side * (y - bound) > 0) & trusted & ~targets).any(1).numpy()
            cautions[tasks] = joined(cautions[tasks], f"the support's {target} is past its bound, {bound:g}")
    return cautions


def joined(first: np.ndarray, second: np.ndarray | str) -> np.ndarray:
    return first + np.where((first != "") & (np.asarray(second) != ""), "; ", "").astype(object) + second


def summary(counts: Counter[str]) -> str:
    """One line about the rows that have a caution, given how many rows have each text; empty if none has."""
    rows, flagged = counts.total(), counts.total() - counts[""]
    commonest = next((text for text, _ in counts.most_common(2) if text), "")
    return f"Caution for {flagged:,} of {rows:,} rows, most often: {commonest}." if flagged else ""


def warn_of(cautions: np.ndarray) -> None:
    if (cautions != "").any():
        warnings.warn(summary(Counter(cautions.ravel())), CautionWarning, stacklevel=3)
