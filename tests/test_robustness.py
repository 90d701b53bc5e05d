"""Gross errors: against oracles, and then in trained models."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import Table
from fsreg.inputs.targets import usual, without_strays
from fsreg.nn.gp import GaussianProcess
from fsreg.nn.gross_errors import error_chance
from fsreg.nn.kernels import RBF
from tests.helpers import SEED, perturb, train
from tests.table_models import decay, decays, double, table_model


@pytest.mark.parametrize("strays", [[], [-999.0] * 4, [-999.0] * 30, [1e6], [-999.0, 3e4, 3.1e4]])
def test_strays_are_told_from_a_long_tail(strays):
    y = torch.cat([900 * torch.linspace(0, 1, 200).double() ** 4, double(*strays)])
    assert usual(y).tolist() == [True] * 200 + [False] * len(strays)


def test_a_mistyped_input_does_not_set_its_scale_but_a_rare_flag_does():
    x = torch.stack([torch.arange(101.0), torch.arange(101) == 7, torch.arange(101.0).square()], 1)
    typed = x.clone()
    typed[50, 0] = 99_999
    assert_close(without_strays(typed), x, rtol=0, atol=1)


@pytest.fixture
def curve():
    """The covariance of 12 points with noise 0.05, and targets that follow it."""
    x = torch.linspace(-1, 1, 12).double()
    return (torch.exp(-((x[:, None] - x) ** 2)) + 0.05**2 * torch.eye(12))[None], (x.sin() + 0.05 * (9 * x).cos())[None]


@pytest.mark.parametrize(
    ("change", "errors"),
    [
        (lambda z: z, []),
        (lambda z: z + 30, []),
        (lambda z: 8 * z, []),
        (lambda z: z.index_fill(1, torch.tensor([3]), 6), [3]),
        (lambda z: z.index_fill(1, torch.tensor([3, 4]), -20), [3, 4]),
    ],
    ids=["clean", "shifted", "scaled", "typo", "two alike"],
)
def test_gross_errors_are_found_and_an_unusual_task_is_believed(curve, change, errors):
    covariance, z = curve[0], change(curve[1])
    chance = error_chance(covariance, z, z, torch.ones(1, 12, dtype=torch.bool))[0]
    assert_close(chance, torch.zeros(12).double().index_fill(0, torch.tensor(errors).long(), 1), rtol=0, atol=0.05)


@pytest.mark.parametrize("points", [6, 100, 1100])
def test_the_training_route_and_the_route_for_large_supports_agree_with_conditioning(points):
    torch.manual_seed(SEED)
    gp = GaussianProcess(RBF(), None, "linear", "constant", modulation=True, robust=True)
    gp.build([4])
    h, mask = 0.5 * torch.randn(1, points + 3, 4).double(), torch.arange(points)[None] != 2
    z = h[:, :points, 0].sin().index_fill(1, torch.tensor([4]), 300)
    with torch.no_grad():
        posterior = perturb(gp, 0.1).condition(h[:, :points], z[..., None], mask)
        mean, variance = gp.marginals(posterior, h[:, points:])
    assert posterior["outliers"][0, 4] > 0.99
    assert_close(gp(h, z, mask), (mean[..., 0], variance))
    assert_close(gp.joint_covariance(posterior, h[:, points:]).diagonal(dim1=1, dim2=2), variance)


@pytest.fixture(scope="module", params=["nggp", "tdgp"])
def trained(request):
    """Trained on a table in which one target in fifty is -999, and one input is mistyped."""
    torch.manual_seed(SEED)
    frame = decays(np.random.default_rng(SEED))
    frame.loc[::50, "y"], frame.loc[7, "x"] = -999, 9999
    model = table_model() if request.param == "nggp" else fsreg.TDGP(robust=True, inducing=12, hidden_inducing=6)
    return train(model, Table.from_frame(frame, task_column="task", support=12, query=8), 150, val_check_interval=150)


@pytest.fixture
def task():
    x = np.linspace(0.05, 0.95, 19)
    y = decay(np.random.default_rng(0), x)
    return x[::2], y[::2], x[1::2], y[1::2]


@pytest.mark.filterwarnings("ignore::UserWarning")
class TestATrainedModel:
    def test_gross_errors_in_training_or_in_the_support_cost_little(self, trained, task):
        x, y, query, truth = task
        assert trained.predict(x, y, query).crps(truth).mean() < 2
        for typo in (10 * y[4], -999):
            spoilt = trained.adapt(x, np.r_[y[:4], typo, y[5:]])
            assert (trained.regressor.outliers(spoilt.posterior)[0] > 0.5).nonzero().tolist() == [[4]]
            without = trained.predict(np.delete(x, 4), np.delete(y, 4), query)
            assert_close(spoilt.predict(query).quantile([0, 0.05, 0.5]), without.quantile([0, 0.05, 0.5]))

    def test_uncertainty_grows_past_the_range_and_stops_at_zero(self, trained, task):
        prediction = trained.predict(*task[:2], [0.9, 1.3, 2, 30])
        assert (prediction.std.diff() > 0).all()
        assert prediction.std[1] > 1.5 * prediction.std[0]
        assert prediction.quantile(0.001)[-1] == prediction.sample(200).min() == 0

    def test_a_negative_support_lifts_an_inferred_bound(self, trained, task):
        x, y, query, _ = task
        assert trained.predict(x, y - y[4], query).median[-1] < 0


def test_rare_ones_among_zeros_are_no_gross_errors(tmp_path, no_figures):
    frame = decays(np.random.default_rng(SEED), tasks=20).assign(y=lambda rows: (rows.index % 130 == 7) * 1.0)
    options = {"max_steps": 100, "run_dir": tmp_path, "logger": False, "enable_progress_bar": False, "seed": SEED}
    assert fsreg.fit("table_nggp", Table.from_frame(frame, task_column="task"), **options)["gross_errors"] == 0


def test_a_few_validation_rows_never_narrow_a_single_tasks_intervals():
    x = np.random.default_rng(SEED).random(14)
    model = train(table_model(recalibrate=True), Table.from_frame({"x": x, "y": 3 * x + np.sin(40 * x) / 9}), 30)
    assert 1 <= model.calibration["inflation"].item() < 1.4


def test_a_run_names_a_mistyped_target_a_mistyped_input_and_its_bounds(tmp_path, no_figures, caplog):
    frame = decays(np.random.default_rng(SEED), tasks=10)
    frame.loc[50, "y"], frame.loc[7, "x"] = -999, 9999
    with caplog.at_level("INFO", "fsreg"):
        fsreg.fit(
            "table_dkt", Table.from_frame(frame, task_column="task"), max_steps=20, run_dir=tmp_path, logger=False
        )
    listed = pd.read_csv(tmp_path / "gross_errors.csv")
    assert listed[["task", "column", "value"]].to_numpy().tolist() == [[2, "y", -999], [0, "x", 9999]]
    assert "no y is predicted below 0" in caplog.text
