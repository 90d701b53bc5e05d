"""What all figures share."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsreg.tables.writing import writing

SUPPORT, QUERY, MODEL = "#d95f02", "#333333", "#1f6fb2"
_LEFT, _RIGHT, _BOTTOM, _TOP = 0.85, 0.15, 0.55, 0.4  # inches
STYLE: Any = {"text.parse_math": False, "date.converter": "concise"}
"""Settings for `matplotlib.rc_context`. A column's name may hold a "$", so no text is maths."""


def array(values: Any) -> np.ndarray:
    return torch.as_tensor(values).detach().cpu().numpy()


def panels(
    columns: int, rows: int = 1, size: tuple[float, float] = (4.2, 3.4), *, fitted: bool = False
) -> tuple[Figure, list[Axes]]:
    """A grid of axes, each `size` inches with its margins.

    Args:
        fitted: Whether to fit the margins to long labels or colour bars, which takes as long again as drawing.
    """
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained" if fitted else None)
    if not fitted:
        (width, height), inner = figure.get_size_inches(), (size[0] - _LEFT - _RIGHT, size[1] - _BOTTOM - _TOP)
        margins = (_LEFT / width, _BOTTOM / height, 1 - _RIGHT / width, 1 - _TOP / height)
        figure.subplots_adjust(*margins, (_LEFT + _RIGHT) / inner[0], (_BOTTOM + _TOP) / inner[1])
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def draw_predictions(axes: Axes, x: np.ndarray, median: np.ndarray, *interval: np.ndarray, share: float = 0.9) -> None:
    """Medians with any `interval` that holds this `share`: a curve and a band if they follow `x`, or else bars."""
    order = x.argsort()
    x, median, *bounds = (values[order] for values in (x, median, *interval))
    is_curve = len(np.unique(x)) == len(x) >= 8 and np.abs(np.diff(median)).sum() <= len(x) / 8 * np.ptp(median)
    if bounds:
        draw: Any = axes.fill_between if is_curve else axes.vlines
        draw(x, *bounds, color=MODEL, alpha=0.25, linewidth=0 if is_curve else 2, label=f"{share:.0%} interval")
    axes.plot(x, median, "-" if is_curve else ".", color=MODEL, markersize=5, label="median")


def draw_support(axes: Axes, x: np.ndarray, y: np.ndarray) -> None:
    axes.scatter(x, y, s=30, color=SUPPORT, label="support", zorder=4)


def save(figure: Figure, path: Path) -> None:
    with writing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
