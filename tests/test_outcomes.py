"""Several targets, censored targets and angles."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import fsreg
from fsreg.cli import run
from fsreg.datamodules import Table
from fsreg.distributions import Affine, Gaussian, Histogram
from fsreg.distributions.transformed import Angle, Sinh
from fsreg.episodes import Points
from fsreg.evaluation.metrics import score_tasks
from fsreg.runs.folder import RunFolder
from tests.helpers import SEED, unit_schema

QUIET = {"logger": False, "enable_progress_bar": False, "seed": SEED}


def point(value):
    return torch.tensor([[value]], dtype=torch.float64)


def correlated(tasks, seed):
    """One hidden level and slope a task drive a mass near 1,000 and, the other way, a tiny skewed concentration."""
    random, task = np.random.default_rng(seed), np.arange(10 * tasks) // 10
    x = random.uniform(-1, 1, len(task))
    hidden = random.normal(size=tasks)[task] + 0.5 * random.normal(size=tasks)[task] * x
    mass, conc = 1000 + 50 * (hidden + x + random.normal(0, 0.1, len(x))), -hidden + random.normal(0, 0.1, len(x))
    return pd.DataFrame({"task": task + 1000 * seed, "x": x, "mass": mass, "conc": 1e-6 * np.exp(conc)})


@given(mean=st.floats(-2, 2), std=st.floats(0.1, 1), y=st.floats(-9, 9))
def test_the_sinh_distribution_is_johnsons_su(mean, std, y):
    ours, theirs = (
        Sinh(Gaussian(point(mean), point(std**2)), point(2), point(-20), point(20)),
        stats.johnsonsu(-mean / std, 1 / std, 0, 2),
    )
    assert [ours.cdf(point(y)).item(), ours.log_prob(point(y)).item()] == pytest.approx(
        [theirs.cdf(y), theirs.logpdf(y)], abs=1e-8
    )
    assert [ours.mean.item(), ours.std.item(), ours.quantile(0.9).item()] == pytest.approx(
        [theirs.mean(), theirs.std(), theirs.ppf(0.9)], rel=0.01, abs=1e-3
    )


@given(centre=st.floats(0, 359.9))
def test_an_angle_is_von_mises_around_any_centre(centre):
    oracle, turns = stats.vonmises(8), (np.arange(720) + 0.5) / 720
    angle = Affine(
        Angle(Histogram(torch.tensor(oracle.logpdf(2 * np.pi * (turns - centre / 360)))[None, None])), 0, 360
    )
    assert (angle.mean.item() - centre + 180) % 360 == pytest.approx(180, abs=0.1)
    assert (angle.quantile(0.95) - angle.mean).item() == pytest.approx(np.degrees(oracle.ppf(0.95)), abs=0.1)
    assert angle.std.item() == pytest.approx(
        np.degrees(np.sqrt(oracle.expect(np.square, lb=-np.pi, ub=np.pi))), rel=0.01
    )
    assert angle.cdf(point((centre - 20) % 360)).item() == pytest.approx(oracle.cdf(np.radians(-20)), abs=1e-3)
    assert angle.crps(point(centre + 10)).item() == pytest.approx(angle.crps(point(centre - 370)).item(), rel=0.02)


@pytest.mark.parametrize("side", [-1, 1])
def test_a_limit_is_scored_by_what_is_known_of_it(side):
    query = Points(None, point(0.5 * side), censoring=torch.tensor([[side]]))
    scores = score_tasks(Gaussian(point(0.0), point(1.0)), query, unit_schema(), unit=1.0, costly=["crps"])
    assert scores["nll"].item() == pytest.approx(-stats.norm.logsf(0.5))
    assert scores["crps"].item() == pytest.approx(
        integrate.quad(lambda t: stats.norm.cdf(t) ** 2, -9, 0.5)[0], rel=0.01
    )
    assert scores["coverage_90"].item() == pytest.approx(1 - 0.05 / stats.norm.sf(0.5))


@pytest.fixture(scope="module")
def two_targets(tmp_path_factory):
    folder, frame = RunFolder(tmp_path_factory.mktemp("targets") / "run"), correlated(80, SEED)
    frame.loc[::7, "mass"], frame.loc[::3, "conc"] = np.nan, np.nan
    frame.to_csv(table := folder.path.parent / "table.csv", index=False)
    data = [f"--data.path={table}", "--data.task_column=task", "--data.target=[mass,conc]"]
    run(
        [
            "fit",
            "--config=table_nggp",
            *data,
            f"--run_dir={folder.path}",
            "--trainer.logger=false",
            f"--seed_everything={SEED}",
        ]
    )
    return folder


def test_one_target_informs_the_other_in_its_own_units(two_targets):
    model, new = fsreg.load(two_targets.best), correlated(100, 99)
    support, query = new.groupby("task").head(5), new.groupby("task").tail(5)
    informed, alone = (model.predict_table(rows, query) for rows in (support.drop(columns="conc"), None))
    errors = [(rows["conc_median"] / rows["conc"]).map(np.log).abs().mean() for rows in (informed, alone)]
    assert errors[0] < 0.4 * errors[1]
    for name in ("mass", "conc"):
        assert 0.8 < informed[name].between(informed[f"{name}_q05"], informed[f"{name}_q95"]).mean() < 0.99
    assert (alone["conc_q05"] >= 0).all()
    scores = two_targets.read_results()["test"]
    assert scores["heldout conc"]["crps"]["mean"] < 1e-6 < 1 < scores["heldout"]["crps"]["mean"]


def test_suggest_takes_the_target_to_optimise(two_targets):
    model, rows = fsreg.load(two_targets.best), pd.DataFrame({"x": [0.0], "mass": [1000.0]})
    candidates = pd.DataFrame({"x": [-0.9, 0.9]})
    assert model.suggest(rows, candidates, goal="max")["x"].item() == 0.9
    assert 1e-7 < model.suggest(rows, candidates, goal="max", target="conc")["median"].item() < 1e-5
    with pytest.raises(fsreg.InputError, match="predict_table"):
        model.predict(rows, rows["mass"], candidates)


@pytest.mark.parametrize("roles", [{"ignore": "task"}, {"task_column": "task", "time_column": "x"}], ids=str)
def test_several_targets_train_without_tasks_and_in_time(roles, tmp_path):
    frame = correlated(12, SEED)
    frame.loc[::3, "conc"] = np.nan
    results = fsreg.fit(
        "table_nggp", Table.from_frame(frame, target=["mass", "conc"], **roles), max_steps=3, run_dir=tmp_path, **QUIET
    )
    predicted = fsreg.load(results["checkpoint"]).predict_table(None, frame)
    assert predicted["conc_median"].max() < 1e-3 < 500 < predicted["mass_median"].min()


@pytest.mark.parametrize("measured", [slice(0, 10), slice(0, None, 10)], ids=["in one task", "once a task"])
def test_a_target_that_is_hardly_measured_does_not_stop_the_report(measured, tmp_path, no_figures):
    frame = correlated(12, SEED).assign(conc=lambda rows: rows["conc"][measured])
    data = Table.from_frame(frame, target=["mass", "conc"], task_column="task")
    results = fsreg.fit("table_nggp", data, max_steps=3, run_dir=tmp_path, **QUIET)
    assert "mixed_model" in results["baselines"]
    assert results["test"]["heldout"]["distinct_tasks"] == 12


def test_new_tasks_need_not_have_every_target(two_targets, tmp_path, no_figures):
    correlated(4, 99).assign(conc=np.nan).to_csv(table := tmp_path / "new.csv", index=False)
    arguments = [f"--data.path={table}", f"--run_dir={tmp_path / 'run'}", "--trainer.logger=false"]
    run(["test", f"--ckpt_path={two_targets.best}", *arguments])
    assert list(RunFolder(tmp_path / "run").read_results()["test"]) == ["heldout"]


def test_a_model_that_cannot_take_limits_refuses_them(tmp_path):
    frame = correlated(12, SEED).astype({"mass": str})
    frame.loc[3, "mass"] = "<900"
    with pytest.raises(fsreg.InputError, match="limits"):
        fsreg.fit(fsreg.MAML(), Table.from_frame(frame, task_column="task", target="mass"), run_dir=tmp_path, **QUIET)


def test_a_period_makes_the_table_recipe_circular(tmp_path, no_figures):
    random = np.random.default_rng(SEED)
    frame = pd.DataFrame({"task": np.arange(900) // 15, "x": random.random(900)})
    frame["y"] = random.uniform(-180, 180, 60).repeat(15) + 200 * frame["x"] + random.normal(0, 5, 900)
    data = Table.from_frame(frame, task_column="task", period=360)
    results = fsreg.fit("table_circular", data, max_steps=300, run_dir=tmp_path, **QUIET)
    assert results["test"]["heldout"]["angular_error"]["mean"] < 12
    support = pd.DataFrame({"x": [0.2, 0.35, 0.65, 0.8], "y": [300, -30, 30, 420]})
    row = fsreg.load(results["checkpoint"]).predict_table(support, {"x": [0.5]}).iloc[0]
    assert min(row["mean"], 360 - row["mean"]) < 12
    assert row["q05"] < row["mean"] < row["q95"] < row["q05"] + 60
