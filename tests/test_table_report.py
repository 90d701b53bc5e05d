"""What a run on a table reports: held-out scores, simple models, names and insights."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import fsreg
from fsreg.cli import run
from fsreg.datamodules import Table
from fsreg.datamodules.base import seeded
from fsreg.datamodules.tasks import Tasks
from fsreg.episodes import Episodes, Points
from fsreg.evaluation.baselines import MixedModel
from fsreg.evaluation.text import results_table
from fsreg.nn.kernels import Constant
from fsreg.runs.folder import RunFolder
from tests.helpers import SEED

QUIET = {"logger": False, "enable_progress_bar": False, "seed": SEED}


def curves(tasks, rows=20, seed=SEED, name="cell"):
    """`strong` matters most, then `kind`, then `weak`, and `idle` not at all."""
    random, count = np.random.default_rng(seed), tasks * rows
    frame = pd.DataFrame(random.uniform(-1, 1, (count, 3)), columns=["idle", "weak", "strong"])
    frame["task"], frame["kind"] = (
        np.repeat([f"{name} {i}" for i in range(tasks)], rows),
        random.choice(["a", "b"], count),
    )
    shared = 6 * frame["strong"] ** 2 + 1.6 * (frame["kind"] == "b") + 0.6 * frame["weak"]
    return frame.assign(y=shared + random.normal(size=tasks).repeat(rows) + random.normal(0, 0.1, count))


@given(sizes=st.lists(st.integers(1, 9), min_size=2, max_size=6), support=st.integers(0, 10), timed=st.booleans())
def test_an_episode_is_distinct_rows_of_one_task_with_the_query_later(sizes, support, timed):
    task = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    row = torch.arange(len(task)).double()
    tasks = Tasks(row[:, None], row, torch.tensor(sizes), time=row if timed else None, from_start=0.5).varying(0)
    episodes = tasks.draw(20, support, 4, seeded(0))
    for i, group in enumerate(episodes.group):
        known, asked = (part.y[i][part.present[i]].long() for part in (episodes.support, episodes.query))
        both = torch.cat([known, asked])
        assert len(asked) and len(both.unique()) == len(both) and (task[both] == group).all()
        assert not timed or (known < asked.min()).all()


def test_rows_of_the_supports_last_moment_are_not_queried():
    time = torch.tensor([0.0, 0, 1, 1, 2, 2])
    query = Tasks(time[:, None], time, torch.tensor([6]), time=time).draw(5, 3, 6, seeded(0)).query
    assert set(query.y[query.mask].tolist()) == {2}


def test_members_hold_out_every_task_once_and_score_all_alike():
    data = Table.from_frame(curves(12), task_column="task")
    data.hold_out_for(5)
    assert len(data.splits.train.points()[1]) == 240
    assert sorted(data.splits.table.folds.bincount().tolist()) == [2, 2, 2, 3, 3]
    for episodes in (data.training_batch(0), *data.evaluation_batches("heldout")):
        assert torch.equal(episodes.fold, data.splits.table.folds[episodes.group])
    assert episodes.group.bincount().tolist() == [42] * 12


def test_the_mixed_model_is_the_maximum_of_the_dense_likelihood():
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 8, 2))
    y = x @ [1.0, -0.5] + random.normal(size=(60, 1)) + 0.6 * random.normal(size=(60, 1)) * x[..., 0]
    y += 0.5 * random.normal(size=y.shape)
    z = np.stack([np.ones_like(y), x[..., 0]], -1)

    def moments(p):
        root = np.array([[p[3], 0], [p[4], p[5]]])
        return p[0] + x @ p[1:3], z @ root @ root.T @ z.mT + p[6] ** 2 * np.eye(8)

    def loss(p):
        mean, covariance = moments(p)
        residual = (y - mean)[..., None]
        return np.linalg.slogdet(covariance)[1].sum() + (residual * np.linalg.solve(covariance, residual)).sum()

    mean, covariance = (part[0] for part in moments(optimize.minimize(loss, [0, 0, 0, 1, 0, 1, 1]).x))
    weights = np.linalg.solve(covariance[:5, :5], covariance[:5, 5:])
    variance = np.diag(covariance[5:, 5:] - covariance[5:, :5] @ weights)
    expected = stats.norm(mean[5:] + weights.T @ (y[0] - mean)[:5], np.sqrt(variance))
    points = Points(torch.tensor(x), torch.tensor(y))
    model = MixedModel.fit(points.x.flatten(0, 1), points.y.flatten(), torch.arange(60).repeat_interleave(8))
    predicted = model.predict(Episodes(points.columns(slice(5)), points.columns(slice(5, None))))
    np.testing.assert_allclose([predicted.mean[0], predicted.std[0]], [expected.mean(), expected.std()], atol=0.02)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = RunFolder(tmp_path_factory.mktemp("table") / "run")
    curves(40).to_csv(table := folder.path.parent / "cells.csv", index=False)
    arguments = [
        f"--data.path={table}",
        "--data.task_column=task",
        f"--run_dir={folder.path}",
        "--trainer.logger=false",
    ]
    run(["fit", "--config=table_nggp", *arguments, "--trainer.max_steps=300", f"--seed_everything={SEED}"])
    return folder


def test_the_score_counts_distinct_tasks_beside_the_simple_models(finished):
    results = finished.read_results()
    own, named = results["test"]["heldout"], pd.read_csv(finished.path / "tasks.csv")
    assert own["distinct_tasks"] == named["task"].nunique() < own["tasks"] == len(named)
    assert set(named["task"]) <= set(curves(40)["task"])
    assert list(results["baselines"]) == ["support_mean", "no_support", "mixed_model"]
    assert all(own["crps"]["mean"] < 0.6 * other["crps"]["mean"] for other in results["baselines"].values())
    printed = results_table(results)
    assert "fsreg beats the simple models" in printed
    assert "measures interpolation" in printed


def test_insights_find_what_generated_the_table(finished):
    found = finished.read_results()["insights"]
    assert list(found["importance"]) == ["strong", "kind", "weak", "idle"]
    strong = found["effects"]["strong"]
    assert np.std(strong["median"] - 6 * np.square(strong["values"])) < 0.3
    assert np.diff(found["effects"]["kind"]["median"]).item() == pytest.approx(1.6, abs=0.3)
    errors = [score["mean"] for score in found["support_sizes"]["methods"]["fsreg"]]
    assert errors[-1] < 0.5 * errors[0]
    assert {"support_sizes", "importance", "effects", "tasks"} < {path.stem for path in finished.path.glob("figures/*")}


def test_a_model_that_learned_nothing_is_said_to_lose(tmp_path, no_figures):
    frame = curves(40).assign(y=lambda rows: rows["y"] + 30 * rows["weak"])
    model = fsreg.DKT(kernel=Constant())
    results = fsreg.fit(model, Table.from_frame(frame, task_column="task"), max_steps=1, run_dir=tmp_path, **QUIET)
    assert results["test"]["heldout"]["verdict"].startswith("fsreg loses to the simple models")


def test_tasks_in_time_are_also_scored_on_later_rows_from_their_first(tmp_path, no_figures):
    data = Table.from_frame(curves(12), task_column="task", time_column="weak", split="task")
    results = fsreg.fit("table_dkt", data, max_steps=2, run_dir=tmp_path, **QUIET)
    assert (
        results["test"]["later_rows"]["support"] == results["baselines"]["mixed_model"]["later_rows"]["support"] == 10
    )


def test_new_tasks_are_tested_and_trained_ones_refused(finished, tmp_path, no_figures, caplog):
    def test(frame, name):
        frame.to_csv(tmp_path / "new.csv", index=False)
        arguments = [f"--data.path={tmp_path}/new.csv", f"--run_dir={tmp_path / name}", "--trainer.logger=false"]
        run(["test", f"--ckpt_path={finished.best}", *arguments])
        return RunFolder(tmp_path / name).read_results()["test"]["heldout"]

    few = curves(2, seed=98, name="few").assign(y=lambda rows: rows["y"][1:])
    assert "No other simple model" in test(few, "few")["verdict"]
    assert caplog.text.count("Rows left out for an empty 'y': 1") == 1
    scores, trained = test(curves(9, seed=99, name="new"), "new"), finished.read_results()["test"]["heldout"]
    assert scores["distinct_tasks"] == 9
    assert scores["crps"]["mean"] == pytest.approx(trained["crps"]["mean"], rel=0.4)
    for same in (curves(9, seed=99), curves(40, name="renamed")[:200]):
        with pytest.raises(fsreg.InputError, match="was trained on"):
            test(same, "same")


def test_rows_unlike_the_training_data_get_a_caution(finished):
    model, rows = fsreg.load(finished.best), curves(2, seed=5, name="new")
    support, query = rows.groupby("task").head(8), rows.groupby("task").tail(3).reset_index(drop=True)
    assert (model.predict_table(support, query)["caution"] == "").all()
    query.loc[0, "strong"], query.loc[1, "kind"] = 1.5, "c"
    support = support.assign(y=support["y"] + 100 * (support["task"] == "new 1"))
    with pytest.warns(fsreg.CautionWarning, match="5 of 6 rows"):
        cautions = model.predict_table(support, query)["caution"].tolist()
    assert cautions[:3] == ["strong is above the training range", "kind is a new category", ""]
    assert set(cautions[3:]) == {"the support's y is unlike the training data"}
    with pytest.warns(fsreg.CautionWarning, match="2 of 3 rows"):
        frame = model.predict(support[:8], support["y"][:8], query[:3]).to_frame()
    pd.testing.assert_frame_equal(frame, model.predict_table(support[:8], query[:3])[list(frame)], rtol=1e-5)


def test_a_task_with_no_support_or_one_past_a_bound_gets_a_caution(tmp_path, no_figures):
    frame = curves(12).assign(y=lambda rows: rows["y"].clip(1, 6))
    data = Table.from_frame(frame, task_column="task", bounds=(1, 6))
    model = fsreg.load(fsreg.fit("table_dkt", data, max_steps=2, run_dir=tmp_path, **QUIET)["checkpoint"])
    support = frame[:40].assign(y=[6.1] * 20 + [1.0] * 20)
    cautions = model.predict_table(support, frame[:60:20])["caution"].tolist()
    assert cautions == ["the support's y is past its bound, 6", "", "its task has no support"]
    assert model.suggest(support[20:], frame[60:].drop(columns="task"), goal="min")["chance_to_beat_best"].item() == 0


def test_a_forecast_gets_a_caution_only_far_past_the_table(tmp_path, no_figures):
    frame = pd.DataFrame({"task": np.arange(200) // 20, "day": np.arange(200) % 20})
    frame["y"] = 3 * frame["day"] + np.random.default_rng(SEED).normal(size=200)
    data = Table.from_frame(frame, task_column="task", time_column="day")
    model = fsreg.load(fsreg.fit("table_dkt", data, max_steps=2, run_dir=tmp_path, **QUIET)["checkpoint"])
    cautions = model.predict_table(frame, pd.DataFrame({"task": 0, "day": [20, 23, 40]}))["caution"]
    assert cautions.str.contains("range|unlike").tolist() == [False, False, True]


@pytest.mark.parametrize(("rows", "start"), [(12, "Too little is held out"), (200, "fsreg .* ± ")])
def test_without_tasks_the_verdict_counts_rows(rows, start, tmp_path, no_figures):
    data = Table.from_frame(curves(1, rows), ignore="task")
    results = fsreg.fit("table_dkt", data, max_steps=2, run_dir=tmp_path, **QUIET)
    assert re.match(start, results["test"]["heldout"]["verdict"])


def test_a_new_combination_of_usual_inputs_gets_a_caution():
    frame, model = curves(20), fsreg.DKT()
    model.build(Table.from_frame(frame.assign(weak=frame["strong"] + 0.05 * frame["weak"]), task_column="task").schema)
    with pytest.warns(fsreg.CautionWarning):
        caution = model.predict({"idle": 0, "kind": "a", "strong": [0.8, 0.8], "weak": [0.8, -0.8]}).caution
    assert caution.tolist() == ["", "no training row has such a combination of inputs"]


@pytest.mark.parametrize(
    ("bounds", "message"), [((5, 1), "lowest and the highest"), ((3, None), "outside data.bounds")]
)
def test_bounds_that_cannot_be_are_refused(bounds, message):
    with pytest.raises(fsreg.InputError, match=message):
        Table.from_frame(curves(5), task_column="task", bounds=bounds).read()


@pytest.mark.parametrize("target", [["y"], ["y", "other"]])
def test_a_typo_costs_the_simple_models_only_the_score_of_its_own_row(tmp_path, no_figures, caplog, target):
    def mixed_models_crps(frame, name):
        data = Table.from_frame(frame, task_column="task", target=target)
        data.hold_out_for(5)
        results = fsreg.fit("table_dkt", data, max_steps=60, run_dir=tmp_path / name, **QUIET)
        queries = torch.cat([e.query.y[e.query.present] for e in data.evaluation_batches("heldout")])
        return results["baselines"]["mixed_model"]["crps"]["mean"] - 999 * (queries == -999).double().mean().item()

    clean = curves(20)
    clean = clean.assign(other=9 + clean.weak) if "other" in target else clean
    spoilt = clean.assign(y=clean.y.mask(clean.index == 7, -999), weak=clean.weak.mask(clean.index == 50, 9999))
    with caplog.at_level("INFO", "fsreg"):
        assert mixed_models_crps(spoilt, "spoilt") == pytest.approx(mixed_models_crps(clean, "clean"), rel=0.1)
    assert ("no other is predicted below 0" in caplog.text) == ("other" in target)
