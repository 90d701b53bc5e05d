"""Scores as text."""

import csv
import io
import math
import re
from typing import Any

from fsreg.tables import FORMULA_START

METRICS = (
    "mse",
    "nll",
    "joint_nll",
    "crps",
    "coverage_90",
    "calibration_error",
    "angular_error",
    "mrae",
    "standardized_nll",
    "loss",
)


def with_error(mean: float, error: float | None) -> str:
    """`mean ± error`, to two digits of the error."""
    if not error or not math.isfinite(mean + error):
        return f"{mean:.4g}"
    decimals = 1 - math.floor(math.log10(error))
    return f"{mean:.{decimals}f} ± {error:.{decimals}f}" if 0 <= decimals <= 7 else f"{mean:.3g} ± {error:.2g}"


def results_table(results: dict[str, Any]) -> str:
    """One run's scores, with a column for each evaluation set."""
    sets = results.get("test") or results["validation"]
    rows = [[name, *(str(scores[name]) for scores in sets.values())] for name in ("tasks", "support")]
    for metric in METRICS:
        cells = [with_error(s[metric]["mean"], s[metric]["sem"]) if metric in s else "" for s in sets.values()]
        rows += [[metric, *cells]] if any(cells) else []
    return f"{results['model']} on {results['data']}\n{as_terminal([['', *sets], *rows])}"


def as_terminal(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["─" * width for width in widths], *rows[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def as_markdown(rows: list[list[str]]) -> str:
    escapes = str.maketrans({symbol: f"\\{symbol}" for symbol in "\\|<[`*"} | {"\n": " "})
    lines = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    return "\n".join("| " + " | ".join(cell.translate(escapes) for cell in line) + " |" for line in lines)


def as_csv(rows: list[list[Any]]) -> str:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    text = io.StringIO()
    safe = ([f"'{c}" if isinstance(c, str) and re.match(FORMULA_START, c) else c for c in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue()
