import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import fsreg
from fsreg.cli import run
from fsreg.datamodules import Table
from fsreg.nn.kernels import RBF
from tests.helpers import SEED

GRID = pd.DataFrame({"dose": np.linspace(0, 1, 201), "kind": "a"}, index=np.arange(201) + 1000)


def hill(rows, summit):
    return 10 * np.exp(-(((rows["dose"] - summit) / 0.15) ** 2)) + (rows["kind"] == "b")


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    random = np.random.default_rng(SEED)
    rows = pd.DataFrame(
        {"task": np.arange(1500) // 25, "dose": random.random(1500), "kind": random.choice(["a", "b"], 1500)}
    )
    rows["y"] = hill(rows, random.uniform(0.1, 0.9, 60).repeat(25)) + random.normal(0, 0.1, 1500)
    model = fsreg.DKT(torch.nn.Identity(), RBF(ard=True), objective="predictive", gp_lr=0.1)
    options = {"run_dir": tmp_path_factory.mktemp("hills"), "logger": False, "enable_progress_bar": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fsreg.runs.scoring._publish_report", lambda *args: None)
        return fsreg.fit(model, Table.from_frame(rows, task_column="task"), max_steps=200, seed=SEED, **options)[
            "checkpoint"
        ]


@pytest.fixture
def model(checkpoint):
    return fsreg.load(checkpoint)


def measured(rows, summit=0.62):
    return rows[["dose", "kind"]].assign(y=hill(rows, summit))


@pytest.mark.parametrize(("goal", "sign"), [("max", 1), ("min", -1)])
def test_the_first_choice_has_the_highest_expected_improvement(model, goal, sign):
    support = measured(GRID.iloc[[20, 90, 160]])
    prediction, chosen = model.predict(support, support["y"], GRID), model.suggest(support, GRID, goal=goal)
    u = (sign * prediction.mean.numpy() - (sign * support["y"]).max()) / prediction.std.numpy()
    improvement = pd.Series(prediction.std.numpy() * (u * stats.norm.cdf(u) + stats.norm.pdf(u)), GRID.index)
    assert improvement[chosen.index[0]] > 0.95 * improvement.max()
    assert chosen["chance_to_beat_best"].item() == pytest.approx(stats.norm.cdf(u[chosen.index[0] - 1000]), rel=1e-4)
    pd.testing.assert_frame_equal(chosen[list(GRID)], GRID.loc[chosen.index])


def test_a_search_from_nothing_finds_the_summit_and_repeats_no_row(model):
    support = measured(GRID[:0])
    for _ in range(9):
        support = pd.concat([support, measured(model.suggest(support, pd.concat([GRID, GRID]), goal="max"))])
    assert support["y"].max() > 9.7
    assert support["dose"].is_unique


@pytest.mark.parametrize("points", [201, 20_001])
def test_several_at_once_are_not_near_copies(model, points):
    candidates = pd.DataFrame({"dose": np.linspace(0, 1, points), "kind": "a"})
    chosen = model.suggest(measured(GRID.iloc[[100]]), candidates, goal="max", count=4)
    assert np.diff(np.sort(chosen["dose"])).min() > 0.08


def test_a_peak_that_is_well_known_is_not_chosen_again_and_again(model):
    candidates = pd.DataFrame({"dose": np.linspace(0, 1, 2001), "kind": "a"})
    chosen = model.suggest(measured(GRID[::8]), candidates, goal="max", count=4)
    assert np.diff(np.sort(chosen["dose"])).min() > 0.08


def test_the_command_writes_what_python_returns(model, checkpoint, tmp_path):
    support = measured(GRID.iloc[[20, 90]])
    support.to_csv(tmp_path / "support.csv", index=False)
    GRID.to_csv(tmp_path / "candidates.csv", index=False, sep=";", decimal=",")
    files = [f"--{role}={tmp_path / role}.csv" for role in ("support", "candidates", "output")]
    run(["suggest", f"--ckpt_path={checkpoint}", *files, "--goal=max", "--count=3"])
    written, expected = pd.read_csv(tmp_path / "output.csv"), model.suggest(support, GRID, goal="max", count=3)
    assert list(written) == list(expected)
    np.testing.assert_allclose(
        written[["mean", "chance_to_beat_best"]], expected[["mean", "chance_to_beat_best"]], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("support", "options", "message"),
    [
        (measured(GRID[:200]), {"goal": "max", "count": 2}, "1 different rows that are not measured"),
        (measured(GRID[:4]).assign(task=[1, 1, 2, 2]), {"goal": "max"}, "names 2 tasks"),
        (None, {"goal": "highest"}, "max or min"),
        (None, {"goal": "max", "count": 0}, "count from 1"),
    ],
)
def test_what_cannot_be_chosen_is_refused(model, support, options, message):
    with pytest.raises(fsreg.InputError, match=message):
        model.suggest(support, GRID, **options)
