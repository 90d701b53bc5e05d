"""Starting from a trained model."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import fsreg
from fsreg.cli import run
from fsreg.datamodules import MixedSines, Sines, Table
from fsreg.inputs.widening import continue_schema
from fsreg.nn.backbones import MLP
from fsreg.nn.kernels import RBF
from fsreg.nn.tabular import TabularNet
from fsreg.runs.folder import RunFolder
from tests.helpers import QUICK, ROOT, SEED

pytestmark = pytest.mark.usefixtures("no_figures")
QUIET = {"logger": False, "enable_progress_bar": False, "seed": SEED}
EFFECTS = {"a": 2.0, "b": -2.0, "c": 0.0, "d": 1.0}


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("fsreg.runs.scoring._publish_report", lambda *args: None)


def cells(tasks, kinds="bd", shift=0.0):
    rng, rows = np.random.default_rng([SEED, *tasks]), 12 * len(tasks)
    frame = pd.DataFrame({"cell": np.repeat([f"cell {task}" for task in tasks], 12)})
    frame = frame.assign(kind=rng.choice(list(kinds), rows), x=rng.uniform(-2 + shift, 2, rows))
    return frame.assign(y=2 * np.sin(2 * frame.x) + frame.kind.map(EFFECTS) + rng.normal(0, 0.1, rows))


def table(frame, **options):
    return Table.from_frame(frame, task_column="cell", validation_tasks=8, test_tasks=16, **options)


def ard():
    return RBF(ard=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda **rates: fsreg.NGGP(MLP(widths=[5]), input_kernel=ard(), mean="linear", noise="learned", **rates),
        lambda **rates: fsreg.DKT(torch.nn.Identity(), ard(), input_kernel=ard(), mean="kernel", **rates),
        lambda **rates: fsreg.DKT(TabularNet(), ard(), mean="linear", objective="predictive", members=2, **rates),
    ],
)
def test_with_new_categories_and_gaps_the_start_predicts_known_rows_as_it_did(make, tmp_path):
    old, new = cells(range(10)), cells(range(10, 20), "abc", shift=1)
    new.loc[::9, "x"] = np.nan
    start = fsreg.fit(make(lr=0.05), table(old), max_steps=10, run_dir=tmp_path / "start", **QUIET)["checkpoint"]
    results = fsreg.fit(make(lr=0), table(new), init_from=start, max_steps=1, run_dir=tmp_path / "next", **QUIET)
    before, after = fsreg.load(start), fsreg.load(results["checkpoint"])
    assert after.schema.encoder.names == ["kind = b", "kind = d", "kind = a", "kind = c", "x", "x is empty"]
    task = (old[:6], old.y[:6], old[6:12][old.x[6:12].abs() < 1.5])
    assert_close(after.predict(*task).quantile(0.8), before.predict(*task).quantile(0.8), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("members", [1, 2])
def test_tasks_that_the_start_trained_on_are_never_scored(members, tmp_path):
    def fit(name, frame, *flags):
        frame.to_csv(path := tmp_path / f"{name}.csv", index=False)
        data = [f"--data.path={path}", "--data.task_column=cell", f"--model.members={members}"]
        run(
            [
                "fit",
                "--config=table_dkt",
                *data,
                *short,
                "--trainer.max_steps=2",
                *flags,
                f"--run_dir={tmp_path / name}",
            ]
        )
        return RunFolder(tmp_path / name)

    def scored(folder):
        return set(pd.read_csv(folder.path / "tasks.csv")["task"])

    short, old = [*QUICK, "--trainer.logger=false"], cells(range(20))
    start = fit("start", old)
    more = fit("more", pd.concat([old, cells(range(20, 24), "abd")]), f"--init_from={start.best}")
    for stage in ("validate", "test"):
        run([stage, f"--ckpt_path={more.best}", *short, f"--run_dir={more.path / stage}"])
    assert more.child("test").read_results()["test"] == more.read_results()["test"]
    unseen = {f"cell {task}" for task in range(20, 24)}
    tested = scored(more) | scored(more.child("validate"))
    if members == 1:  # which leaves a few tasks out of its training
        run(["validate", f"--ckpt_path={start.best}", *short, f"--run_dir={start.path / 'validate'}"])
        unseen |= scored(start) | scored(start.child("validate"))
    assert tested and tested <= unseen
    assert "caution" not in more.read_results()
    if members > 1:
        cells([98, 99]).to_csv(new := tmp_path / "new.csv", index=False)
        run(["test", f"--ckpt_path={more.best}", f"--data.path={new}", *short, f"--run_dir={more.path / 'new'}"])
        assert scored(more.child("new")) == {"cell 98", "cell 99"}
        with pytest.raises(fsreg.InputError, match="trained on 20 of these tasks"):
            run(["test", f"--ckpt_path={more.best}", f"--data.path={tmp_path / 'start.csv'}", *short])
        assert scored(fit("longer", old, f"--init_from={start.best}")) == scored(start)
        with pytest.raises(fsreg.InputError, match="takes 3 more that it has not seen"):
            fit("reshuffled", old, f"--init_from={start.best}", "--data.seed=1")


def test_a_start_helps_on_few_tasks_and_a_new_category_is_learned(tmp_path):
    def fit(name, frame, steps, **options):
        config = tmp_path / "two.yaml"
        config.write_text("extends: table_dkt\nmodel: {init_args: {members: 2}}")
        return fsreg.fit(config, table(frame), max_steps=steps, run_dir=tmp_path / name, **options, **QUIET)

    start, few = fit("start", cells(range(30)), 80)["checkpoint"], cells(range(30, 34), "abd")
    tuned, fresh = fit("tuned", few, 15, init_from=start), fit("fresh", few, 15)
    assert tuned["test"]["heldout"]["crps"]["mean"] < fresh["test"]["heldout"]["crps"]["mean"]
    a, b = fsreg.load(tuned["checkpoint"]).predict(pd.DataFrame({"kind": ["a", "b"], "x": 0.0})).mean
    assert a - b > 2


def test_scores_say_so_where_the_start_cannot_name_its_tasks(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(stored := ROOT / "tests/stored/format_1")
    start, folder = RunFolder(stored / "stopped_table"), RunFolder(tmp_path)
    flags = [f"--init_from={start.best}", "--data.seed=1", "--trainer.max_steps=1", f"--run_dir={folder.path}"]
    run(["fit", f"--config={start.config}", *flags])
    run(["test", f"--ckpt_path={folder.best}", "--trainer.logger=false", f"--run_dir={tmp_path / 'again'}"])
    assert capsys.readouterr().out.count("These scores may flatter") == 2
    assert "caution" in json.loads(folder.results.read_text())


def test_another_quantity_under_the_same_name_gets_its_own_scaling():
    old, new = (table(frame).schema for frame in (cells(range(10)), cells(range(10)).eval("y = 100 + y")))
    assert (continue_schema(old, new).y_mean, continue_schema(old, old).y_mean) == (new.y_mean, old.y_mean)


def test_a_start_that_does_not_fit_is_refused(tmp_path):
    def fit(model, data, name="refused", **options):
        return fsreg.fit(model, data, max_steps=1, run_dir=tmp_path / name, **options, **QUIET)

    frame, sizes = cells(range(10)), {"validation_tasks": 2, "test_tasks": 2}
    start = fit(fsreg.DKT(), table(frame), "start")["checkpoint"]
    with pytest.raises(fsreg.InputError, match="needs the input 'kind'"):
        fit(fsreg.DKT(), table(frame.drop(columns="kind")), init_from=start)
    with pytest.raises(fsreg.InputError, match="do not fit this one"):
        fit(fsreg.DKT(MLP(widths=[40, 41])), table(frame), init_from=start)
    waves = fit(fsreg.DKT(), Sines(**sizes), "waves")["checkpoint"]
    assert "caution" not in fit(fsreg.DKT(), MixedSines(**sizes), init_from=waves)
