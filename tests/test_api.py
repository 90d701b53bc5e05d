"""`fsreg.fit` with a config."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fsreg
from fsreg.blueprint import defaults
from fsreg.datamodules import Table
from fsreg.runs.settings import Settings

pytestmark = pytest.mark.usefixtures("no_figures")
QUIET = {"logger": False, "enable_progress_bar": False}


def cells(tasks=range(20), kinds="ab"):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"cell": np.repeat(tasks, 12), "x": rng.normal(size=12 * len(tasks))})
    frame["kind"] = rng.choice(list(kinds), len(frame))
    return frame.assign(y=frame.x + (frame.kind == "a") + rng.normal(0, 0.1, len(frame)))


def test_a_config_gives_what_the_call_leaves_open(tmp_path):
    config = tmp_path / "mine.yaml"
    config.write_text(
        "extends: table_dkt\nrestarts: 2\ntrainer: {log_every_n_steps: 7}\n"
        "data: {init_args: {path: other.csv, support: 3, query: 4, test_tasks: 5}}"
    )
    data = Table.from_frame(cells(), task_column="cell", query=2, validation_tasks=4)
    results = fsreg.fit(config, data, run_dir=tmp_path / "run", max_steps=2, restarts=1, seed=3, **QUIET)
    model = fsreg.load(results.pop("checkpoint"))
    assert json.loads(Path(results.pop("run_dir"), "results.json").read_text()) == results
    assert (results["config"], results["model"], results["steps"], results["seed"]) == ("mine", "DKT", 2, 3)
    assert (model.config["data"]["support"], model.config["data"]["query"]) == (3, 2)
    assert model.config["trainer"]["log_every_n_steps"] == 7 and not (tmp_path / "run/restart_0").exists()


def test_a_run_records_the_sizes_that_it_trained_with_and_nothing_of_lightning(tmp_path):
    data = Table.from_frame(cells(), task_column="cell", validation_tasks=2, test_tasks=2)
    recorded = fsreg.load(fsreg.fit("table_dkt", data, max_steps=1, run_dir=tmp_path, **QUIET)["checkpoint"]).config
    assert (recorded["data"]["support"], recorded["data"]["query"]) == (12, 12)
    assert recorded["data"].keys() - defaults(Table).keys() == {"class"}


def test_an_angle_takes_the_circular_config_and_no_other_model(tmp_path):
    (frame := cells().assign(y=lambda frame: 100 * frame.y % 360)).to_csv(tmp_path / "angles.csv", index=False)
    flags = [f"--data.path={tmp_path / 'angles.csv'}", "--data.task_column=cell", "--data.period=360", "--model.lr=0.5"]
    config = Settings("fit", ["--config=table_nggp", *flags]).record()
    assert (config["name"], config["model"]["class_path"]) == ("table_circular", "fsreg.CircularDKT")
    assert config["model"]["init_args"]["lr"] == 0.5
    data = Table.from_frame(frame, task_column="cell", period=360, validation_tasks=2, test_tasks=2)
    assert fsreg.fit("table_dkt", data, max_steps=1, run_dir=tmp_path / "run", **QUIET)["model"] == "CircularDKT"
    with pytest.raises(fsreg.InputError, match="use table_circular"):
        fsreg.fit("table_tdgp", data, run_dir=tmp_path / "refused", **QUIET)
