import logging
import math

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import fsreg
from fsreg.cli import run
from fsreg.datamodules import Arrays, ImageTable, Table
from fsreg.errors import InputError
from fsreg.runs.folder import RunFolder
from fsreg.tables.rows import target_resolution
from tests.helpers import QUICK

BRIEF = [*QUICK, "--trainer.max_steps=3", "--trainer.logger=false"]


def lines(tasks=20):
    """Uneven tasks, from one row up, whose target is 1000 × task + step + a little noise."""
    task = np.repeat(np.arange(tasks), np.arange(tasks) + 1)
    frame = pd.DataFrame({"task": task, "kind": np.resize(["a", "b", "c"], len(task))})
    frame["step"] = frame.groupby("task").cumcount()
    return frame.assign(y=1000 * task + frame["step"] + np.random.default_rng(0).uniform(0, 0.1, len(task)))


def real_targets(points):
    return [y[present] for y, present in zip(points.y, points.present, strict=True)]


def test_whole_tasks_are_held_out_and_scaling_sees_only_the_others():
    frame = lines().sample(frac=1, random_state=0)
    data = Table.from_frame(frame, task_column="task")
    samplers = [data.splits.train, data.splits.validation.sampler, data.splits.test["heldout"].sampler]
    train, validation, test = ({int(y // 1000) for y in sampler.points()[1]} for sampler in samplers)
    assert sorted([*train, *validation, *test]) == list(range(20))
    assert 0 in train  # its one row cannot be scored
    assert data.schema.y_mean == pytest.approx(frame["y"][frame["task"].isin(train)].mean())
    episodes = data.training_batch(0)
    assert all(len((y // 1000).unique()) == 1 for y in real_targets(episodes.support.join(episodes.query)))


@pytest.mark.parametrize("split", ["time", "task"])
def test_a_forecast_s_support_comes_before_its_query(split):
    frame = lines().sample(frac=1, random_state=0)
    frame["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["step"] // 2, "D")  # two rows a day
    data = Table.from_frame(frame, task_column="task", time_column="day", split=split, tasks_per_step=200)
    queried = []
    for episodes in [data.training_batch(0), *(next(data.evaluation_batches(n)) for n in ("validation", "heldout"))]:
        for support, query in zip(real_targets(episodes.support), real_targets(episodes.query), strict=True):
            assert len((torch.cat([support, query]) // 1000).unique()) == 1
            assert (support % 1000 // 2 < (query % 1000 // 2).min()).all()
        y = torch.cat(real_targets(episodes.query))
        queried.append(set((y % 1000 // 2 if split == "time" else y // 1000).tolist()))
    train, validation, test = queried
    assert not (train & validation or train & test or validation & test)
    assert split == "task" or max(train) < min(validation) <= max(validation) < min(test)


def test_a_run_says_what_it_read_and_left_out(tmp_path, caplog):
    frame = lines().astype(object).assign(site="lab")
    frame.loc[[3, 9], "y"], frame.loc[20, "task"] = "n/a", ""
    frame.to_csv(tmp_path / "t.csv", index=False)
    with caplog.at_level(logging.INFO):
        Table(tmp_path / "t.csv", task_column="Task").read()
    for fact in [
        "207 rows in 20 tasks",
        "kind: category",
        "step: number",
        "site: not used",
        "'y': 2",
        "t.csv, line 22",
    ]:
        assert fact in caplog.text


def test_another_saving_gives_the_same_data(tmp_path):
    lines().to_csv(tmp_path / "a.csv", index=False)
    lines().rename(columns=str.upper).to_csv(
        tmp_path / "b.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig"
    )
    lines().to_parquet(tmp_path / "c.parquet")
    (tmp_path / "d").mkdir()
    for task, rows in lines().groupby("task"):
        rows.drop(columns="task").to_csv(tmp_path / "d" / f"{task}.tsv", sep="\t", index=False)
    assert len({Table(path, task_column="task").splits.fingerprint for path in tmp_path.iterdir()}) == 1


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"y": 4.0}, {}, "is 4 in every training row"),
        ({"y": np.nan}, {}, "has 0 tasks of two rows or more"),
        ({"task": range(210)}, {}, "has 0 tasks of two rows or more"),
        ({"kind": "a", "step": 1}, {}, "no input to predict 'y' from"),
        ({}, {"target": "z"}, "has no column 'z'"),
        ({}, {"target": "kind"}, "'a' is not a finite number"),
        ({}, {"target": "Task"}, "must be different columns"),
        ({}, {"split": "time"}, "needs data.time_column"),
    ],
)
def test_a_table_that_cannot_be_learned_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        Table.from_frame(lines().assign(**change), task_column="task", **options).schema  # noqa: B018


@pytest.mark.parametrize(
    ("y", "resolution"),
    [
        ([0, 2, 2, 6, 10] * 9, 2),
        ([0.1, 0.3, 0.1 + 0.2, 0.6] * 9, 0.1),
        ([0, 0, 0, 1, 150, 300] * 9, 1),
        ([1, 2, 3, 4, 5] * 9 + [3.7], 1),
        ([0] * 990 + [1, 2, 3, 5] * 2, 1),
        (np.sqrt(np.arange(50)), None),
    ],
)
def test_the_step_of_a_discrete_target_is_found(y, resolution):
    assert target_resolution(np.array(y, float)) == resolution


def test_a_common_value_among_continuous_ones_is_spread_too():
    rain = np.random.default_rng(0).normal(size=500).clip(0)
    assert target_resolution(rain) == pytest.approx(rain.std() / 50, rel=1e-4)


def test_predictions_follow_the_target_s_units_from_1e_minus_9_to_1e9(tmp_path, no_figures):
    frame = pd.concat([lines(), lines()], ignore_index=True)  # every input twice
    medians = []
    for shift, scale in [(0, 1), (0, 1e-13), (1e9, 1e-3)]:
        scaled, model = frame.assign(y=shift + scale * frame["y"]), fsreg.NGGP()
        data = Table.from_frame(scaled, task_column="task", validation_tasks=4, test_tasks=4)
        fsreg.fit(model, data, max_steps=5, run_dir=tmp_path / str(scale), logger=False, enable_progress_bar=False)
        support = scaled[scaled["task"] == 5]
        medians.append(
            (model.predict(support, support["y"], scaled.tail(5).drop(columns="task")).median - shift) / scale
        )
    torch.testing.assert_close(torch.stack(medians[1:]), medians[0].expand(2, -1), rtol=1e-3, atol=0)


def test_arrays_of_either_layout_are_the_same_data():
    x, y = torch.rand(12, 5, 2), torch.rand(12, 5)
    flat = Arrays(x.flatten(0, 1).numpy(), y.flatten().tolist(), np.arange(12).repeat(5))
    assert Arrays(x, y).splits.fingerprint == flat.splits.fingerprint
    assert Arrays(x.flatten(0, 1), y.flatten()).schema.single_task
    with pytest.raises(InputError, match=r"x has shape \(12, 5, 2\) and y \(12, 4\)"):
        Arrays(x, y[:, :4])


def test_an_ordinary_table_past_the_exact_limit_is_refused_before_training(tmp_path):
    model = fsreg.DKT()
    with pytest.raises(InputError, match="TDGP or the sparse GP"):
        fsreg.fit(model, Arrays(torch.rand(12_000), torch.rand(12_000)), run_dir=tmp_path, logger=False)
    assert model.trained_steps == 0


@pytest.mark.parametrize("config", ["table_dkt", "table_nggp", "table_tdgp"])
@pytest.mark.parametrize("roles", [["--data.task_column=task"], ["--data.time_column=step"], []], ids=str)
def test_a_table_config_trains_and_predicts(tmp_path, config, roles, no_figures):
    table, folder = tmp_path / "t.csv", RunFolder(tmp_path / "run")
    lines().to_csv(table, index=False)
    run(["fit", f"--config={config}", f"--data.path={table}", f"--run_dir={folder.path}", *roles, *BRIEF])
    assert math.isfinite(folder.read_results()["test"]["heldout"]["nll"]["mean"])
    support = [f"--support={table}"] if roles else []
    run(["predict", f"--ckpt_path={folder.best}", f"--query={table}", f"--output={tmp_path}/out.csv", *support])
    assert pd.read_csv(tmp_path / "out.csv").eval("q05 <= median < q95").all()


@pytest.fixture
def pictures(tmp_path):
    frame = lines(6)
    frame["image"] = [f"pictures/{row}.png" for row in frame.index]
    (tmp_path / "pictures").mkdir()
    for row, name in frame["image"].items():
        Image.new("RGB", (20 + row, 30), (10 * row, 0, 99)).save(tmp_path / name)
    frame.to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


@pytest.mark.parametrize("config", ["images_backbone_dkt", "images_backbone_nggp"])
def test_an_image_config_trains_and_predicts_from_paths(tmp_path, pictures, config, no_figures):
    folder, data = RunFolder(tmp_path / "run"), [f"--data.path={pictures}", "--data.task_column=task", "--data.size=16"]
    brief = [*BRIEF, "--trainer.max_steps=1", "--model.backbone.name=shufflenet_v2_x0_5"]
    run(["fit", f"--config={config}", f"--run_dir={folder.path}", *data, *brief])
    files = [f"--support={pictures}", f"--query={pictures}", f"--output={tmp_path}/out.csv", f"--plot={tmp_path}/p.png"]
    run(["predict", f"--ckpt_path={folder.best}", *files])
    last = pd.read_csv(tmp_path / "out.csv").query("task == 5")
    paths = [tmp_path / name for name in last["image"]]
    np.testing.assert_allclose(
        last["median"], fsreg.load(folder.best).predict(paths, last["y"], paths).median, rtol=1e-3
    )


def test_a_missing_picture_is_named_with_its_line(tmp_path, pictures):
    (tmp_path / "pictures/4.png").unlink()
    with pytest.raises(InputError, match=r"line 6, column 'image': 'pictures/4\.png' is no file"):
        ImageTable(pictures, task_column="task").read()
