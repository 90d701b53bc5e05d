"""Scores as text."""

import csv
import io
import math
import re
from typing import Any

from fsreg.tables import FORMULA_START

METRICS = (
    "r2",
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
BASELINES = {
    "support_mean": "the support's mean",
    "no_support": "fsreg with no support",
    "mixed_model": "a linear mixed model",
}


def with_error(mean: float, error: float | None) -> str:
    """`mean ± error`, to two digits of the error."""
    if not error or not math.isfinite(mean + error):
        return f"{mean:.4g}"
    decimals = 1 - math.floor(math.log10(error))
    return (
        f"{mean:.{max(decimals, 0)}f} ± {error:.{max(decimals, 0)}f}"
        if -5 <= decimals <= 7
        else f"{mean:.3g} ± {error:.2g}"
    )


def results_table(results: dict[str, Any]) -> str:
    """One run's scores, with a column for each evaluation set."""
    sets = results.get("test") or results["validation"]
    rows = [["tasks", *(str(scores.get("distinct_tasks", scores["tasks"])) for scores in sets.values())]]
    rows += [["episodes", *(str(scores["tasks"]) for scores in sets.values())]]
    rows += [["support", *map(_support_sizes, sets.values())]]
    rows += [
        [metric, *cells] for metric in METRICS if any(cells := [_cell(scores, metric) for scores in sets.values()])
    ]
    lines = [f"{results['model']} on {results['data']}", as_terminal([["", *sets], *rows])]
    if baselines := results.get("baselines"):
        metric = "crps" if "crps" in sets["heldout"] else "mse"
        rows = [[metric, *sets], ["fsreg", *(_cell(scores, metric) for scores in sets.values())]]
        rows += [
            [BASELINES[name], *(_cell(own if part == "heldout" else own.get(part, {}), metric) for part in sets)]
            for name, own in baselines.items()
        ]
        lines += ["", as_terminal(rows)]
    for name, scores in sets.items():
        lines += ["", f"{name} measures {scores['measures']}."] if "measures" in scores else []
        lines += [scores["verdict"]] if "verdict" in scores else []
    return "\n".join(lines)


def _cell(scores: dict[str, Any], metric: str) -> str:
    return with_error(scores[metric]["mean"], scores[metric]["sem"]) if metric in scores else ""


def _support_sizes(scores: dict[str, Any]) -> str:
    return " to ".join(map(str, sorted({scores.get("min_support", scores["support"]), scores["support"]})))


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
