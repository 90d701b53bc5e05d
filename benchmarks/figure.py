"""The README's figure: `python -m benchmarks.figure DKT_CHECKPOINT NGGP_CHECKPOINT docs/bimodal.png`."""

import sys

import torch

import fsreg
from fsreg.datamodules import BimodalSines
from fsreg.evaluation import drawing, plots

if __name__ == "__main__":
    *checkpoints, output = sys.argv[1:]
    episodes = next(BimodalSines().evaluation_batches("heldout"))
    figure, all_axes = drawing.panels(len(checkpoints), size=(4.6, 3.0), fitted=True)
    with torch.no_grad():
        for axes, model in zip(all_axes, map(fsreg.load, checkpoints), strict=True):
            plots.curve(axes, plots.Task.take(model, episodes, 0))
            axes.set_title(type(model).__name__)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(output, dpi=100)
