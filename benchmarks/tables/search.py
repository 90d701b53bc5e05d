"""The regret of `suggest` on unseen tasks, against three other ways to choose experiments."""

import numpy as np
import pandas as pd
import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from gpytorch.mlls import ExactMarginalLogLikelihood
from scipy.special import comb

from benchmarks.tables.protocol import folds

TRIALS = 10


def regrets(case, product):
    """For each task, its best target less the best that each method has found after `TRIALS` experiments."""
    found = {}
    for training, episodes in folds(case):
        model = product.fit(training, categorical=case.categorical)
        for task in dict.fromkeys(query.task.iloc[0] for _, query in episodes):
            rows = case.frame[case.frame.task == task]
            best = {
                "fsreg": suggested(model, rows),
                "random search": at_random(rows),
                "a fixed ranking": ranked(training, rows),
                "BoTorch's GP from scratch": from_scratch(rows, seed=len(found)),
            }
            found[task] = {method: rows.y.max() - value for method, value in best.items()}
    return pd.DataFrame(found).T


def suggested(model, rows):
    support = rows[:0]
    for _ in range(TRIALS):
        support = pd.concat([support, rows.loc[model.suggest(support, rows.drop(columns="y"), goal="max").index]])
    return support.y.max()


def at_random(rows):
    """The exact expectation."""
    return np.sort(rows.y) @ comb(np.arange(len(rows)), TRIALS - 1) / comb(len(rows), TRIALS)


def ranked(training, rows):
    """The settings whose mean rank within the training tasks is highest."""
    settings = [name for name in rows.columns.drop(["task", "y"]) if rows[name].nunique() > 1]
    ranks = training.assign(rank=training.groupby("task").y.rank(pct=True)).groupby(settings)["rank"].mean()
    return rows.join(ranks, on=settings).nlargest(TRIALS, "rank").y.max()


def from_scratch(rows, seed):
    """Two random experiments, and then expected improvement."""
    x = torch.tensor(pd.get_dummies(rows.drop(columns=["task", "y"])).to_numpy(float))
    x, y = (x - x.amin(0)) / (x.amax(0) - x.amin(0)).clamp(min=1e-12), torch.tensor(rows[["y"]].to_numpy(float))
    tried = np.random.default_rng(seed).choice(len(x), 2, replace=False).tolist()
    while len(tried) < TRIALS:
        gp = SingleTaskGP(x[tried], y[tried])
        fit_gpytorch_mll(ExactMarginalLogLikelihood(gp.likelihood, gp))
        merit = LogExpectedImprovement(gp, y[tried].max())(x[:, None]).detach()
        tried.append(int(merit.index_fill(0, torch.tensor(tried), -torch.inf).argmax()))
    return y[tried].max().item()
