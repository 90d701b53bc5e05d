"""What a user would try first on a table of tasks. Each returns quantiles at `LEVELS`, `(query rows, levels)`."""

import warnings

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import GroupKFold, cross_val_predict

from fsreg.inputs.table import TableEncoder

LEVELS = np.linspace(0.01, 0.99, 50)


def features(train: pd.DataFrame, *others: pd.DataFrame) -> list[np.ndarray]:
    """The features that fsreg sees, standardised on the training rows."""
    columns = TableEncoder.fit(train.drop(columns=["task", "y"]))
    x = columns.encode(train).numpy()
    return [(columns.encode(frame).numpy() - x.mean(0)) / x.std(0) for frame in (train, *others)]


def per_task_gp(train: pd.DataFrame, support: pd.DataFrame, query: pd.DataFrame) -> np.ndarray:
    """A Matérn GP fitted to each task's support alone. The training rows give it only the scales."""
    _, support_x, query_x = features(train, support, query)
    centre, spread = train["y"].mean(), train["y"].std()
    kernel = ConstantKernel(1, (0.1, 10)) * Matern(3, (0.5, 30), nu=2.5) + WhiteKernel(0.1, (0.01, 1))
    quantiles = np.empty((len(query), len(LEVELS)))
    for task, rows in query.groupby("task").indices.items():
        known = (support["task"] == task).to_numpy()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            gp = GaussianProcessRegressor(kernel).fit(support_x[known], (support["y"][known] - centre) / spread)
        mean, deviation = gp.predict(query_x[rows], return_std=True)
        quantiles[rows] = centre + spread * norm.ppf(LEVELS, mean[:, None], deviation[:, None])
    return quantiles


def pooled_boosting(train: pd.DataFrame, support: pd.DataFrame, query: pd.DataFrame) -> np.ndarray:
    """One model of all training and support rows, with the spread of its residuals on tasks that it has not seen."""
    known = pd.concat([train, support])
    x, query_x = features(known, query)
    spread = known["y"].std()
    y = known["y"].to_numpy() / spread
    model = HistGradientBoostingRegressor(max_iter=200, learning_rate=0.05, min_samples_leaf=10, random_state=0)
    residuals = y - cross_val_predict(model, x, y, groups=known["task"], cv=GroupKFold(3))
    return spread * (model.fit(x, y).predict(query_x)[:, None] + np.quantile(residuals, LEVELS))
