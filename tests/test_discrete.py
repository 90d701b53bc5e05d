"""Targets on a grid: the stepped distribution against sums over its values, and training by each value's mass."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import Arrays, Sines
from fsreg.distributions import Gaussian, Stepped
from tests.helpers import perturb, train

ORIGIN, STEP = 0.3, 0.5
VALUES = ORIGIN + STEP * np.arange(-200, 201)


def point(value):
    return torch.tensor([[value]], dtype=torch.float64)


@pytest.mark.parametrize("at_once", [7, 2**20])
@given(mean=st.floats(-3, 3), std=st.floats(0.01, 3), y=st.floats(-30, 30), level=st.floats(0.001, 0.999))
def test_the_stepped_law_is_scipys_histogram(at_once, mean, std, y, level):
    edges = np.append(VALUES - STEP / 2, VALUES[-1] + STEP / 2)
    oracle = stats.rv_histogram((np.diff(stats.norm(mean, std).cdf(edges)), edges), density=False)
    t = np.union1d(np.linspace(-40, 40, 80001), y + np.array([-1e-9, 1e-9]))
    distribution = Stepped(Gaussian(point(mean), point(std**2)), ORIGIN, STEP, reach=40)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fsreg.pieces.NUMBERS_AT_ONCE", at_once)
        assert (distribution.mean.item(), distribution.variance.item()) == pytest.approx(
            (oracle.mean(), oracle.var()), abs=1e-6
        )
        assert distribution.crps(point(y)).item() == pytest.approx(
            integrate.trapezoid((oracle.cdf(t) - (t >= y)) ** 2, t), abs=1e-4
        )
    assert distribution.cdf(point(y)).item() == pytest.approx(oracle.cdf(y), abs=1e-9)
    quantile = distribution.quantile(level)
    assert oracle.cdf(quantile.item()) == pytest.approx(level, abs=1e-9)
    assert distribution.log_prob(quantile).exp().item() == pytest.approx(oracle.pdf(quantile.item()))
    assert distribution.log_prob(point(y)).isfinite()


def test_a_law_far_wider_than_the_reach_keeps_its_moments():
    distribution = Stepped(Gaussian(point(1.0), point(400.0)), ORIGIN, STEP, reach=4)
    assert (distribution.mean.item(), distribution.std.item()) == pytest.approx((1, 20), rel=0.02)
    assert distribution.quantile(torch.tensor([0.0, 1.0])[:, None, None]).flatten().tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("low", [-40.0, -0.2, 3.0, 40.0])
def test_a_steps_mass_keeps_its_digits_in_the_tails(low):
    expected = stats.norm.logpdf(low) - stats.truncnorm(low, low + 0.5).logpdf(low)
    assert Gaussian(point(0.0), point(1.0)).log_mass(point(low), point(low + 0.5)).item() == pytest.approx(expected)


def ratings():
    x = torch.rand(60, 20, 1)
    return Arrays(x, (4 * x[..., 0] + torch.rand(60, 1)).round(), validation_tasks=40, support=8, query=8)


@pytest.mark.parametrize("options", [{}, {"support_scaling": "absolute"}])
def test_the_loss_is_the_nll_of_the_predictions(options):
    data, model = ratings(), fsreg.NGGP(objective="predictive", discrete=True, **options)
    model.build(data.schema)
    batch = next(data.evaluation_batches("validation"))
    prediction = perturb(model, 0.1).predict(batch.support.x, batch.support.y, batch.query.x)
    loss = model.regressor.loss(model.standardizer(batch)) + np.log(data.schema.y_std)
    assert_close(loss, -prediction.log_prob(batch.query.continuous_y).mean(1), rtol=1e-4, atol=1e-4)
    draws = prediction.sample(2000)
    assert_close((draws < prediction.quantile(0.3)).double().mean(), torch.tensor(0.3).double(), rtol=0, atol=0.01)


def test_it_scores_better_than_dequantising_and_not_past_the_floor():
    data = ratings()
    smooth, stepped = (
        train(fsreg.DKT(objective="predictive", discrete=discrete, gp_lr=0.05), data, 150).scores["validation"]
        for discrete in (None, True)
    )
    assert 0 < stepped.summary()["nll"]["mean"] < smooth.summary()["nll"]["mean"] - 0.05


def test_a_target_off_a_grid_or_on_too_fine_a_one_is_refused():
    for schema in (Sines().schema, replace(ratings().schema, grid=[0, 1000, 1])):
        with pytest.raises(fsreg.InputError, match="even grid"):
            fsreg.DKT(discrete=True).build(schema)


def test_a_support_of_zeros_leaves_relative_scaling_uncertain():
    data, model = ratings(), fsreg.DKT(objective="predictive", support_scaling="relative")
    x = torch.rand(3, 1)
    assert train(model, data, 1).predict(x, torch.zeros(3), x + 0.5).std.min() > 0.1
