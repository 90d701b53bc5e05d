"""Draws a run of `fsmol_nggp` beside the published scores: `python -m benchmarks.fsmol RUN docs/fsmol.png`."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

SUPPORTS = (16, 32, 64, 128)
PUBLISHED = {  # means of the scores for each assay that Chen, Tripp and Hernández-Lobato (2023) released
    "ADKF-IFT": (0.167, 0.254, 0.340, 0.382),
    "DKT": (0.175, 0.250, 0.321, 0.359),
    "GP on one assay": (0.068, 0.116, 0.181, 0.231),
}

if __name__ == "__main__":
    sets = json.loads(Path(sys.argv[1], "results.json").read_text())["test"].values()
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    means, errors = ([scores["r2"][part] for scores in sets] for part in ("mean", "sem"))
    axes.errorbar(SUPPORTS, means, errors, color="black", marker="o", capsize=3, label="fsmol_nggp")
    for name, published in PUBLISHED.items():
        axes.plot(SUPPORTS, published, "--", marker=".", label=f"{name}, published")
    axes.set_xscale("log", base=2)
    axes.set_xticks(SUPPORTS, map(str, SUPPORTS))
    axes.set(xlabel="Molecules in the support", ylabel="R² on FS-Mol's test assays", ylim=(0, None))
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(sys.argv[2], dpi=110)
