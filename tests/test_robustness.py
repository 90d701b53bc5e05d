"""Members, gross errors, bounds, limits and extrapolation: against oracles, and then in trained models."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, stats
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import Sines, Table
from fsreg.distributions import Bounded, Gaussian
from fsreg.episodes import Episodes, Points
from fsreg.inputs.targets import infer_bounds, usual, without_strays
from fsreg.nn.censoring import expected_targets
from fsreg.nn.clock import Clock
from fsreg.nn.extrapolation import TrainingRange
from fsreg.nn.gp import GaussianProcess
from fsreg.nn.gross_errors import error_chance
from fsreg.nn.kernels import RBF
from fsreg.nn.tabular import RandomEffects, TabularNet
from fsreg.nn.warps import BoxCoxWarp, SplineWarp
from tests.helpers import SEED, perturb, train, unit_schema


def double(*values):
    return torch.tensor(values, dtype=torch.float64)


def table_model(**options):
    parts = {"warp": BoxCoxWarp(), "mean": "linear", "modulation": True, "objective": "predictive", "robust": True}
    return fsreg.NGGP(
        TabularNet(widths=[16]), RandomEffects(), **parts | {"members": 3, "lr": 0.02, "gp_lr": 0.07} | options
    )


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


@pytest.mark.parametrize("strays", [[], [-999.0] * 4, [-999.0] * 30, [1e6], [-999.0, 3e4, 3.1e4]])
def test_strays_are_told_from_a_long_tail(strays):
    y = torch.cat([900 * torch.linspace(0, 1, 200).double() ** 4, double(*strays)])
    assert usual(y).tolist() == [True] * 200 + [False] * len(strays)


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


def test_a_mistyped_input_does_not_set_its_scale_but_a_rare_flag_does():
    x = torch.stack([torch.arange(101.0), torch.arange(101) == 7, torch.arange(101.0).square()], 1)
    typed = x.clone()
    typed[50, 0] = 99_999
    assert_close(without_strays(typed), x, rtol=0, atol=1)


def test_box_cox_is_scipys_inside_the_range_and_straight_outside():
    torch.manual_seed(SEED)
    warp, context = BoxCoxWarp(), torch.zeros(1, 1)
    warp.build(1)
    warp.set_range(-1, 4)
    power, room = perturb(warp, 0.5).raw.tolist()
    y, shift = torch.linspace(-3, 8, 23).double()[:, None].requires_grad_(), 1 + math.exp(2 * room - 1.5)
    z, log_slope = warp.to_latent(y, context)
    assert_close(
        z[4:15].detach().numpy(),
        shift * stats.boxcox(1 + y[4:15].detach().numpy() / shift, 1 + power),
        rtol=1e-3,
        atol=1e-4,
    )
    assert_close(torch.autograd.grad(z.sum(), y)[0].log(), log_slope, rtol=0, atol=1e-4)
    assert_close(log_slope[14:], log_slope[14].expand(9, 1))
    assert_close(warp.to_target(z, context), y, rtol=1e-3, atol=1e-3)


def test_random_effects_is_the_sum_of_gpytorchs_kernels():
    from gpytorch.kernels import MaternKernel

    torch.manual_seed(SEED)
    kernel, a, b = RandomEffects(), torch.randn(2, 5, 3).double(), torch.randn(2, 4, 3).double()
    kernel.build(3)
    stds, scales = (perturb(kernel).start + kernel.raw).exp().split([4, 3])
    pairs = [(a * scale, b * scale) for scale in kernel.relevance.exp() * scales[:, None, None]]
    terms = [1, pairs[0][0] @ pairs[0][1].mT]
    for nu, length, pair in zip((1.5, 0.5), (3**0.5, 1.0), pairs[1:], strict=True):
        terms.append(MaternKernel(nu).double().initialize(lengthscale=length)(*pair).to_dense())
    assert_close(kernel(a, b), sum(std**2 * term for std, term in zip(stds, terms, strict=True)), rtol=1e-6, atol=1e-6)
    assert_close(kernel.diagonal(a), kernel(a, a).diagonal(dim1=1, dim2=2))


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


@pytest.fixture
def members():
    torch.manual_seed(SEED)
    model = table_model()
    model.build(unit_schema(2))
    support, query = (Points(torch.randn(3, 5, 2), torch.randn(3, 5).double()) for _ in range(2))
    return perturb(model.regressor.eval(), 0.1), Episodes(support, query, fold=torch.tensor([1, 1, 1]))


def test_a_member_learns_nothing_from_its_fold_and_alone_predicts_it(members):
    regressor, episodes = members
    first, held_out, last = regressor.each()
    loss = regressor.loss(episodes)
    assert_close(loss, (first.loss(episodes) + last.loss(episodes)) / 2, rtol=1e-4, atol=1e-4)
    loss.sum().backward()
    assert [bool(model.gp.level.grad.any()) for model in regressor.each()] == [True, False, True]
    posterior, x = regressor.held_out(regressor.condition(episodes.support), episodes.fold), episodes.query.x
    alone = held_out.predict(held_out.condition(episodes.support), x)
    assert_close(regressor.predict(posterior, x).quantile(0.2), alone.quantile(0.2))


def test_members_predict_the_moments_of_their_mixture(members):
    regressor, episodes = members
    each = [model.predict(model.condition(episodes.support), episodes.query.x).latent for model in regressor.each()]
    pooled = regressor.predict(regressor.condition(episodes.support), episodes.query.x).latent
    second = sum(one.covariance() + one.mean[..., None] * one.mean[:, None] for one in each) / 3
    assert_close(pooled.mean, sum(one.mean for one in each) / 3)
    assert_close(pooled.covariance(), second - pooled.mean[..., None] * pooled.mean[:, None])
    assert_close(pooled.variance, pooled.covariance().diagonal(dim1=1, dim2=2))


def test_a_conditional_spline_fades_to_the_identity():
    warp, context, y = SplineWarp(layers=2), torch.randn(9, 2), torch.linspace(-2, 2, 9).double()
    warp.build(2)
    perturb(warp).log_tail.data.zero_()
    assert_close(warp.to_target(y, warp.faded(context, torch.ones(9))), warp.to_target(y, context))
    assert_close(warp.to_target(y, warp.faded(context, torch.zeros(9))), y, rtol=0, atol=1e-4)
    assert (warp.to_target(y, context) - y).abs().max() > 0.05


def decay(random, x, noise=1.0):
    return random.normal(100, 8) * np.exp(-random.uniform(0.5, 1) * x) + random.normal(0, noise, len(x))


def decays(random, tasks=40, rows=20):
    x = random.random((tasks, rows))
    y = np.concatenate([decay(random, own, np.exp(random.normal(0, 0.5))) for own in x])
    return pd.DataFrame({"task": np.arange(tasks).repeat(rows), "x": x.ravel(), "y": y})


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


def test_a_new_category_is_uncertain_until_the_support_has_it(tmp_path, no_figures):
    random = np.random.default_rng(SEED)
    frame = pd.DataFrame(
        {"task": np.arange(400) // 16, "x": random.random(400), "kind": random.choice(list("abcd"), 400)}
    )
    frame["y"] = frame["kind"].map({"a": 0, "b": 10, "c": -10, "d": 5}) + 3 * frame["x"] + random.normal(size=400)
    options = {"max_steps": 100, "run_dir": tmp_path, "logger": False, "enable_progress_bar": False, "seed": SEED}
    model = fsreg.load(fsreg.fit("table_dkt", Table.from_frame(frame, task_column="task"), **options)["checkpoint"])
    support, query = frame[:6], pd.DataFrame({"x": 0.5, "kind": ["b", "new"]})
    known, new = model.predict(support, support["y"], query).std
    assert new > 2.5 * known
    support = pd.concat([support, pd.DataFrame({"task": 0, "x": [0.3, 0.7], "kind": "new", "y": [8.0, 9.0]})])
    informed = model.predict(support, support["y"], query)
    assert informed.std[1] < 0.6 * new
    assert informed.mean[1].item() == pytest.approx(8.5, abs=2)


def test_box_cox_starts_as_a_logarithm_for_many_orders_of_magnitude_only():
    task, x = torch.randn(64, 1).double(), torch.rand(64, 20).double()
    for y, power in ((10 ** (4 + task - 3 * x), 0), (4 + task - 3 * x, 1)):
        assert usual(y.flatten()).double().mean() > 0.998
        warp, context, standard = BoxCoxWarp(), x[..., None], (y - y.mean()) / y.std()
        warp.build(1)
        warp.set_range(*standard.aminmax())
        warp.initialize(Points(context, standard))
        z = warp.to_latent(standard, context)[0].detach()
        assert stats.pearsonr(z.flatten(), (y if power else y.log()).flatten()).statistic > 0.98
        assert ((warp.to_target(z, context) * y.std() + y.mean()) / y).median().item() == pytest.approx(1, abs=1e-3)


def test_rare_ones_among_zeros_are_no_gross_errors(tmp_path, no_figures):
    frame = decays(np.random.default_rng(SEED), tasks=20).assign(y=lambda rows: (rows.index % 130 == 7) * 1.0)
    options = {"max_steps": 100, "run_dir": tmp_path, "logger": False, "enable_progress_bar": False, "seed": SEED}
    assert fsreg.fit("table_nggp", Table.from_frame(frame, task_column="task"), **options)["gross_errors"] == 0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_forecasts_follow_a_trend_past_the_training_times():
    random, day = np.random.default_rng(SEED), np.tile(np.arange(48), 10)
    frame = pd.DataFrame({"task": np.arange(10).repeat(48), "day": day})
    frame["y"] = 100 + random.normal(0, 8, 10).repeat(48) + day + random.normal(0, 2, len(day))
    past, future = frame[day < 42], frame[day >= 42]
    model = train(table_model(), Table.from_frame(past, task_column="task", time_column="day"), 100)
    result = model.predict_table(past, future.drop(columns="y"))
    assert (result["median"] - future.y).abs().mean() < 2.8  # the noise alone gives 1.6
    assert future.y.between(result.q05, result.q95).mean() > 0.75


def test_a_clock_counts_from_each_supports_end_and_stands_still_without_one():
    x = torch.tensor([[5.0, 1], [6, 3], [7, 9]]).expand(2, 3, 2)
    support = Points(x, torch.zeros(2, 3), torch.tensor([[True, True, False], [False] * 3]))
    seen = (clock := Clock(1))(x, clock.now(support))
    assert seen[..., 1].tolist() == [[-2, 0, 6], [0, 0, 0]]
    assert torch.equal(seen[..., 0], x[..., 0])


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


def test_past_the_range_a_rising_noise_goes_straight_on_and_a_falling_one_stays():
    known = TrainingRange(replace(unit_schema(), x_range=[[0.0], [10.0]]), 1.0)
    x = torch.tensor([[-4.0], [3], [10], [13]])
    assert known.continued(lambda x: x[:, 0] ** 2 + 1, x, x[:, 0] ** 2 + 1).tolist() == pytest.approx([1, 10, 101, 149])


def test_a_support_point_past_the_range_does_not_reach_the_summary():
    model, data = fsreg.DKT(summary_features=4, objective="predictive"), Sines()
    model.build(data.schema)
    x, y = torch.tensor([[-1.0], [2.0], [9.0]]), torch.tensor([0.5, -1.0, 3.0])
    inside, with_far, with_near = (
        model.adapt(*support).posterior["summary"] for support in ((x[:2], y[:2]), (x, y), (x.clamp(max=4), y))
    )
    torch.testing.assert_close(with_far, inside)
    assert (with_near - inside).abs().max() > 1e-3
