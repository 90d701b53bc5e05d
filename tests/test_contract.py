"""What every model promises, checked on a briefly trained one."""

import sys
from dataclasses import replace

import gpytorch
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import BimodalSines
from fsreg.episodes import Episodes, Points
from fsreg.nn import kernels
from fsreg.nn.backbones import MLP, MetaRegularized
from fsreg.nn.tabular import RandomEffects, TabularNet
from fsreg.nn.warps import BoxCoxWarp, ODEWarp, SplineWarp
from tests.helpers import ROOT, SEED, run_process, train

MODELS = {
    "dkt": lambda: fsreg.DKT(),
    "dkt_gpytorch": lambda: fsreg.DKT(kernel=gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(1.5))),
    "dkt_sequential": lambda: fsreg.DKT(
        torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.Tanh()), kernels.NNLinear()
    ),
    "nggp_ode": lambda: fsreg.NGGP(warp=ODEWarp(width=16), warp_lr=0.02),
    "nggp_spline": lambda: fsreg.NGGP(warp=SplineWarp(layers=2), lr=0.01),
    "nggp_adaptive": lambda: fsreg.NGGP(
        input_kernel=kernels.SpectralMixture(),
        mean="kernel",
        noise="learned",
        objective="predictive",
        support_scaling="absolute",
        summary_features=4,
        neighbor_features=4,
    ),
    "nggp_table": lambda: fsreg.NGGP(
        TabularNet(widths=[8]),
        RandomEffects(),
        warp=BoxCoxWarp(),
        mean="linear",
        modulation=True,
        objective="predictive",
        robust=True,
        members=3,
    ),
    "dkt_members": lambda: fsreg.DKT(members=2, robust=True),
    "members_ode": lambda: fsreg.NGGP(
        warp=ODEWarp(width=8), objective="predictive", support_scaling="absolute", summary_features=2, members=2
    ),
    "tdgp_robust": lambda: fsreg.TDGP(inducing=12, hidden_inducing=6, robust=True),
    "ridge": lambda: fsreg.DKT(kernel=kernels.Linear(), objective="squared_error"),
    "tdgp": lambda: fsreg.TDGP(inducing=12, hidden_inducing=6),
    "tdgp_warped": lambda: fsreg.TDGP(MLP(widths=[8], features=2), inducing=12, warp=SplineWarp()),
    "sparse_gp": lambda: fsreg.SparseGP(inducing=12),
    "circular": lambda: fsreg.CircularDKT(),
    "maml": lambda: fsreg.MAML(),
    "mr_maml": lambda: fsreg.MAML(MetaRegularized(MLP(widths=[8]))),
    "feature_transfer": lambda: fsreg.FeatureTransfer(inner_steps=3),
    "cnp": lambda: fsreg.CNP(width=16),
    "support_mean": lambda: fsreg.SupportMean(),
}
POINT_MODELS = {"ridge", "maml", "mr_maml", "feature_transfer", "support_mean"}
CLOSE = {"rtol": 2e-4, "atol": 2e-4}


class Waves(BimodalSines):
    """Two-peaked targets inside [0, 4), so that a circular model can train on them too."""

    def targets(self, x, generator):
        return super().targets(x, generator) + 1.5

    def read(self):
        return replace(super().read(), period=4.0, bounds=(-np.inf, np.inf))


@pytest.fixture(scope="module")
def data():
    return Waves(validation_tasks=2, test_tasks=3, test_query=6, min_support=0)


@pytest.fixture(scope="module")
def trained(data):
    models = {}
    for name, make in MODELS.items():
        torch.manual_seed(SEED)
        models[name] = train(make(), data, 150 if name.startswith("nggp") else 10)
    return models


@pytest.fixture(params=MODELS)
def model(request, trained):
    return trained[request.param]


@pytest.fixture(params=[name for name in MODELS if name not in POINT_MODELS])
def density_model(request, trained):
    return trained[request.param]


@pytest.fixture(scope="module")
def batch(data):
    return next(data.evaluation_batches("heldout"))


@pytest.fixture
def task(batch):
    return batch.support.x[0].double(), batch.support.y[0].double(), batch.query.x[0].double()


def summary(prediction):
    parts = [prediction.mean, prediction.median]
    return torch.stack(parts + ([prediction.std] if prediction.distribution.has_density else []))


def test_the_density_integrates_to_one_and_agrees_with_everything_else(density_model, task):
    prediction = density_model.predict(*task)
    levels = torch.tensor([1e-7, 1 - 1e-7]).double()[:, None]
    low, high = prediction.quantile(levels)
    y = low + (high - low) * torch.linspace(0, 1, 3001).double()[:, None]
    density = prediction.log_prob(y).exp()
    cumulative = torch.cumulative_trapezoid(density, y, dim=0)
    mean = torch.trapezoid(y * density, y, dim=0)
    assert_close(cumulative[-1], torch.ones(6).double(), rtol=0, atol=3e-3)
    assert_close(prediction.cdf(y[1:]), cumulative, rtol=0, atol=3e-3)
    assert_close(prediction.mean, mean, rtol=0, atol=5e-3)
    assert_close(prediction.variance, torch.trapezoid((y - mean) ** 2 * density, y, dim=0), rtol=0.02, atol=0)
    observed = prediction.quantile(0.3)
    crps = torch.trapezoid((prediction.cdf(y) - (y >= observed).double()) ** 2, y, dim=0)
    assert_close(prediction.crps(observed), crps, rtol=0.02, atol=1e-3)
    assert_close(prediction.crps(torch.stack([low, observed]))[1], prediction.crps(observed))


def test_quantiles_invert_the_cdf_and_match_samples(density_model, task):
    prediction = density_model.predict(*task)
    levels = torch.tensor([0.05, 0.5, 0.9]).double()[:, None].expand(3, 6)
    quantiles = prediction.quantile([0.05, 0.5, 0.9])
    assert_close(prediction.cdf(quantiles), levels, rtol=0, atol=1e-3)
    assert_close(prediction.median, quantiles[1], **CLOSE)
    samples = prediction.sample((4000,))
    assert_close((samples[:, None] < quantiles).double().mean(0), levels, rtol=0, atol=0.035)


def test_samples_are_joint(trained, task):
    support_x, support_y, _ = task
    model = fsreg.NGGP(torch.nn.Identity())
    model.build(trained["dkt"].schema)
    samples = model.predict(support_x[:0], support_y[:0], torch.tensor([[0.0], [0.01], [50.0]])).sample((2000,))
    correlation = torch.corrcoef(samples.T)
    assert correlation[0, 1] > 0.85
    assert correlation[0, 2].abs() < 0.1


def test_a_prediction_does_not_depend_on_other_queries(model, task):
    *support, query = task
    assert_close(summary(model.predict(*support, query[2:3])), summary(model.predict(*support, query))[:, 2:3], **CLOSE)


def test_a_prediction_does_not_depend_on_other_tasks(model, batch, task):
    together = model.predict(batch.support.x, batch.support.y.double(), batch.query.x)
    assert_close(summary(together)[:, 0], summary(model.predict(*task)), **CLOSE)


def test_a_prediction_does_not_depend_on_padding_or_the_supports_order(model, task):
    x, y, query = task
    padded = model.predict(
        torch.cat([x.flip(0), x[:2] + 7]), torch.cat([y.flip(0), y[:2] - 9]), query, mask=torch.arange(7) < 5
    )
    assert_close(summary(padded), summary(model.predict(*task)), **CLOSE)


def test_the_loss_does_not_depend_on_padding(model, batch):
    def pad(points):
        junk = Points(points.x[:, :2] * torch.nan, points.y[:, :2] * torch.nan, torch.zeros(3, 2, dtype=torch.bool))
        return points.join(junk)

    model.eval()
    padded = Episodes(pad(batch.support), pad(batch.query))
    losses = [model.regressor.loss(model.standardizer(episodes)) for episodes in (batch, padded)]
    assert_close(*losses, **CLOSE)


def test_scores_come_from_predictions_that_never_saw_the_query_labels(model, data, batch):
    from lightning import Trainer

    Trainer(logger=False, enable_progress_bar=False, accelerator="cpu").test(model, datamodule=data, verbose=False)
    scores = model.scores["heldout"].columns
    prediction = model.predict(batch.support.x, batch.support.y.double(), batch.query.x)
    assert_close(scores["mse"], (prediction.mean - batch.query.y).square().mean(1), **CLOSE)
    assert ("nll" in scores) == prediction.distribution.has_density
    if "nll" in scores:
        assert_close(scores["nll"], -prediction.log_prob(batch.query.y).mean(1), **CLOSE)


def test_no_support_gives_a_finite_prior(model, task):
    x, y, query = task
    prior = summary(model.predict(query))
    assert prior.isfinite().all()
    assert_close(summary(model.predict(x, y, query, mask=torch.zeros(5))), prior, **CLOSE)


def test_predicting_changes_nothing_and_takes_arrays_and_frames(model, task):
    x, y, query = task
    first = summary(model.predict(x, y, query))
    model.predict(x + 1, -y, query)
    again = model.predict(pd.DataFrame({"other": 0, "x": x[:, 0]}), pd.Series(y), query.numpy()[:, 0])
    assert_close(summary(again), first, rtol=0, atol=0)
    assert not first.requires_grad


def test_a_fresh_process_reproduces_predictions_from_the_checkpoint_alone(trained, batch, tmp_path):
    task = (batch.support.x, batch.support.y, batch.query.x)
    torch.save(task, tmp_path / "task.pt")
    for name, model in trained.items():
        model.save(tmp_path / f"{name}.ckpt")
        torch.load(tmp_path / f"{name}.ckpt", weights_only=True)
    script = f"""
import sys, pathlib, torch
sys.path.insert(0, {str(ROOT)!r})
import fsreg
means = {{path.stem: fsreg.load(path).predict(*torch.load("task.pt")).mean for path in pathlib.Path().glob("*.ckpt")}}
assert "lightning" not in sys.modules
torch.save(means, "means.pt")"""
    run_process(sys.executable, "-c", script, cwd=tmp_path)
    expected = {name: model.predict(*task).mean for name, model in trained.items()}
    assert_close(torch.load(tmp_path / "means.pt"), expected, rtol=0, atol=0)


def test_a_point_model_says_that_it_has_no_density(trained, task):
    with pytest.raises(fsreg.InputError, match="point estimates only"):
        trained["maml"].predict(*task).log_prob(np.zeros(6))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0.0], [np.nan]], [0, 1], [[0.0]]), r"support_x.*nan.*\[1, 0\]"),
        (([[0.0]], [np.inf], [[0.0]]), "support_y.*inf"),
        (([[0.0]], [0.0], [[np.inf]]), "query_x.*inf"),
        (([[0.0]], [0.0, 1.0], [[0.0]]), r"support_y has shape \(2,\)"),
        (([[0.0, 1.0]], [0.0], [[0.0]]), r"takes \(points, 1\)"),
        (([["a"]], [0.0], [[0.0]]), "not an array of numbers"),
        (([[0.0]], [0.0]), "query_x is missing"),
    ],
)
def test_bad_input_is_named(trained, arguments, message):
    with pytest.raises(fsreg.InputError, match=message):
        trained["dkt"].predict(*arguments)
