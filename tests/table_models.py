"""A small model like `table_nggp`, and curves to train it on."""

import numpy as np
import pandas as pd
import torch

import fsreg
from fsreg.nn.tabular import RandomEffects, TabularNet
from fsreg.nn.warps import BoxCoxWarp


def double(*values):
    return torch.tensor(values, dtype=torch.float64)


def table_model(**options):
    parts = {"warp": BoxCoxWarp(), "mean": "linear", "modulation": True, "objective": "predictive", "robust": True}
    return fsreg.NGGP(
        TabularNet(widths=[16]), RandomEffects(), **parts | {"members": 3, "lr": 0.02, "gp_lr": 0.07} | options
    )


def decay(random, x, noise=1.0):
    return random.normal(100, 8) * np.exp(-random.uniform(0.5, 1) * x) + random.normal(0, noise, len(x))


def decays(random, tasks=40, rows=20):
    x = random.random((tasks, rows))
    y = np.concatenate([decay(random, own, np.exp(random.normal(0, 0.5))) for own in x])
    return pd.DataFrame({"task": np.arange(tasks).repeat(rows), "x": x.ravel(), "y": y})
