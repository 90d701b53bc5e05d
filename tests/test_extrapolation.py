"""Inputs unlike the training rows: past their range, later in time, or of a new category."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import Sines, Table
from fsreg.episodes import Points
from fsreg.nn.clock import Clock
from fsreg.nn.extrapolation import TrainingRange
from fsreg.nn.warps import SplineWarp
from tests.helpers import SEED, perturb, train, unit_schema
from tests.table_models import table_model


def test_a_conditional_spline_fades_to_the_identity():
    warp, context, y = SplineWarp(layers=2), torch.randn(9, 2), torch.linspace(-2, 2, 9).double()
    warp.build(2)
    perturb(warp).log_tail.data.zero_()
    assert_close(warp.to_target(y, warp.faded(context, torch.ones(9))), warp.to_target(y, context))
    assert_close(warp.to_target(y, warp.faded(context, torch.zeros(9))), y, rtol=0, atol=1e-4)
    assert (warp.to_target(y, context) - y).abs().max() > 0.05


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


def test_a_clock_counts_from_each_supports_end_and_stands_still_without_one():
    x = torch.tensor([[5.0, 1], [6, 3], [7, 9]]).expand(2, 3, 2)
    support = Points(x, torch.zeros(2, 3), torch.tensor([[True, True, False], [False] * 3]))
    seen = (clock := Clock(1))(x, clock.now(support))
    assert seen[..., 1].tolist() == [[-2, 0, 6], [0, 0, 0]]
    assert torch.equal(seen[..., 0], x[..., 0])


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
