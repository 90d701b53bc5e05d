"""Bounded targets, and targets that are only limits."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch.testing import assert_close

from fsreg.datamodules import Table
from fsreg.distributions import Bounded, Gaussian
from fsreg.inputs.targets import infer_bounds
from fsreg.nn.censoring import expected_targets
from tests.helpers import SEED, train
from tests.table_models import decays, double, table_model


@pytest.mark.parametrize(("low", "high"), [(0, math.inf), (-math.inf, 1), (0, 1), (-50, 50), (9, math.inf)])
def test_a_bounded_gaussian_agrees_with_scipy(low, high):
    bounded = Bounded(Gaussian(double([0.4]), double([0.64])), double([low]), double([high]))
    normal, ends = stats.norm(0.4, 0.8), {"lb": -8, "ub": 8, "points": [0, 1]}
    mean = normal.expect(lambda y: np.clip(y, low, high), **ends)
    assert bounded.mean.item() == pytest.approx(mean, abs=1e-5)
    assert bounded.variance.item() == pytest.approx(
        normal.expect(lambda y: (np.clip(y, low, high) - mean) ** 2, **ends), abs=1e-4
    )
    for y in (-1, 0, 0.7, 3):

        def squared_gap(t, y=y):
            return ((0 if t < low else 1 if t >= high else normal.cdf(t)) - (t >= y)) ** 2

        crps = integrate.quad(squared_gap, -10, 10, points=[y, 0, 1, 9])[0]
        assert bounded.crps(double([y])).item() == pytest.approx(crps, abs=1e-4)


def test_a_bound_holds_the_probability_of_its_half_step_and_positions_are_uniform():
    torch.manual_seed(SEED)
    bounded = Bounded(Gaussian(double([0.4]), double([1.0])), double([0]), double([math.inf]), margin=0.5)
    mass, draws = stats.norm.cdf(0.1), bounded.sample([20_000])
    assert_close(bounded.cdf(double(-0.1, 0, 0.3)[:, None, None]).flatten(), double(0, mass, mass))
    assert bounded.log_prob(double([0])).item() == pytest.approx(math.log(mass))
    assert (draws == 0).double().mean() == pytest.approx(mass, abs=0.02)
    assert stats.kstest(bounded.position(draws).flatten(), "uniform").statistic < 0.02


@pytest.mark.parametrize(
    ("y", "bounds"),
    [
        (range(3, 90), (0, math.inf)),
        (range(-3, 90), (-math.inf, math.inf)),
        ([*range(40, 100), *[100] * 9], (0, 100)),
        ([1, 2, 3, 4, 5] * 9, (1, 5)),
        ([0] * 150 + [1] * 3, (0, 1)),
        ([0] * 50 + [1] * 30 + [2] * 15 + [3] * 5, (0, math.inf)),
    ],
)
def test_bounds_are_inferred_from_the_sign_and_from_piles(y, bounds):
    assert infer_bounds(double(*y)) == bounds


def test_censored_targets_get_the_expectations_that_rejection_sampling_finds():
    torch.manual_seed(SEED)
    x, limits, sides = double(0, 0.5, 1, 1.5), double(0.3, -0.2, -0.2, 0.1), torch.tensor([0, -1, -1, 1])
    covariance = torch.exp(-((x[:, None] - x) ** 2)) + 0.1 * torch.eye(4)
    gain = covariance[0, 1:] / covariance[0, 0]
    given = torch.distributions.MultivariateNormal(gain * limits[0], covariance[1:, 1:] - gain.outer(covariance[0, 1:]))
    draws = given.sample([400_000])
    expected = torch.cat([limits[:1], draws[(sides[1:] * (draws - limits[1:]) > 0).all(1)].mean(0)])
    found = expected_targets(covariance[None], limits[None], torch.ones(1, 4, dtype=torch.bool), sides[None])
    assert_close(found[0], expected, rtol=0, atol=0.02)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_model_learns_what_lies_below_a_limit():
    torch.manual_seed(SEED)
    frame = decays(np.random.default_rng(SEED))
    written = frame.assign(y=frame.y.astype(str).where(frame.y > 65, "<65"))
    model = train(table_model(), Table.from_frame(written, task_column="task"), 150, val_check_interval=150)
    known = frame.index % 2 == 0
    result, truth = model.predict_table(written[known], frame[~known].drop(columns="y")), frame.y[~known]
    assert (result["median"] < 65).mean() == pytest.approx((truth < 65).mean(), abs=0.04)
    assert (result["median"] - truth)[truth < 60].abs().mean() < 0.85 * (65 - truth[truth < 60]).mean()
