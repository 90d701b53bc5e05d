import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from fsreg.distributions import Gaussian
from fsreg.episodes import Points
from fsreg.evaluation.metrics import TaskScores, estimate, score_tasks
from tests.helpers import unit_schema


def standard(*shape, std=1.0):
    return Gaussian(torch.zeros(*shape).double(), torch.full(shape, std**2).double())


def test_scores_match_scipy_and_ignore_padding():
    query = Points(None, torch.tensor([[0.5, -3.5, 99.0]]), torch.tensor([[True, True, False]]))
    scores = score_tasks(standard(1, 3, std=2.0), query, unit_schema(), unit=10.0, costly=["crps"])
    distribution, y = stats.norm(0, 0.2), np.array([0.05, -0.35])
    crps = [integrate.quad(lambda t, v=v: (distribution.cdf(t) - (t >= v)) ** 2, -3, 3, points=[v])[0] for v in y]
    assert scores["mse"].item() == pytest.approx((y**2).mean())
    assert scores["nll"].item() == pytest.approx(-distribution.logpdf(y).mean())
    assert scores["crps"].item() == pytest.approx(np.mean(crps))
    assert scores["coverage_90"].item() == 0.5


def test_densities_are_scored_dequantised_and_errors_raw():
    query = Points(None, torch.ones(1, 1), dither=torch.full((1, 1), 0.5))
    scores = score_tasks(standard(1, 1), query, unit_schema(), unit=1.0)
    assert scores["mse"].item() == 1
    assert scores["nll"].item() == pytest.approx(-stats.norm.logpdf(1.5))


def test_the_angular_error_wraps():
    query = Points(None, torch.tensor([[9.0]]))
    scores = score_tasks(standard(1, 1), query, replace(unit_schema(), period=10.0), unit=1.0)
    assert scores["angular_error"].item() == pytest.approx(36)


@pytest.mark.parametrize("std", [1.0, 0.5])
def test_the_calibration_error_is_that_of_the_pooled_curve(std):
    scores = score_tasks(standard(4000, 5, std=std), Points(None, torch.randn(4000, 5)), unit_schema(), unit=1)
    error = TaskScores(scores | {"group": torch.arange(4000)}).summary()["calibration_error"]["mean"]
    levels = np.arange(1, 20) / 20
    assert error == pytest.approx(np.abs(stats.norm.cdf(std * stats.norm.ppf(levels)) - levels).mean(), abs=0.006)


def test_the_standard_error_is_over_groups():
    values = torch.tensor([1.0, 1.0, 2.0, 2.0, 6.0, 6.0]).double()
    assert estimate(values)["sem"] == pytest.approx(stats.sem(values))
    assert estimate(values, torch.tensor([7, 7, 3, 3, 5, 5])) == pytest.approx({"mean": 3, "sem": math.sqrt(7 / 3)})
    assert estimate(values, torch.zeros(6))["sem"] is None
