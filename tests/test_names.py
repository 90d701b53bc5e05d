"""A column's name is text, on the command line and wherever settings are stored."""

import numpy as np
import pandas as pd
import pytest
import yaml

from fsreg.cli import run
from fsreg.runs.folder import RunFolder
from fsreg.runs.settings import Settings
from tests.helpers import QUICK

NAMES = ["[Na+]", "#cycles", "y: mAh", "${x}", "${", "007", "1e3", "null", "no", "{a}", "~", "*a", "a,b", "'q'"]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_reaches_the_table_unchanged_by_every_way(name, tmp_path):
    column = name.replace("null", "Null")  # which alone unsets an option
    flags = ["--data.target", name, f"--data.task_column={column}", "--data.ignore", f'[a, "{name}"]']
    given = Settings("fit", ["--config=table_dkt", *flags])
    RunFolder(tmp_path).write_config(given.record())
    again = Settings("fit", [f"--config={RunFolder(tmp_path).config}"])
    stored = Settings("test", ["--ckpt_path=any"], stored=given.record())
    for data in (given.datamodule, again.datamodule, stored.datamodule):
        assert (data.target, data.task_column, list(data.ignore)) == (name, column, ["a", name])


def test_null_and_interpolations_still_work_for_names_and_the_printed_config_is_true(monkeypatch, capsys):
    monkeypatch.setenv("TARGET", "mass")
    flags = ["--config=table_dkt", "--data.time_column=day", "--data.time_column=null", "--data.ignore=#id"]
    data = Settings("fit", [*flags, "--data.target=${oc.env:TARGET}"]).datamodule
    assert (data.target, data.time_column, list(data.ignore)) == ("mass", None, ["#id"])
    with pytest.raises(SystemExit):
        Settings("fit", [*flags, "--print_config"])
    assert yaml.safe_load(capsys.readouterr().out)["data"]["init_args"]["ignore"] == "#id"


def test_a_run_on_such_names_is_tested_and_found_finished(tmp_path, no_figures):
    x, path = np.random.default_rng(0).normal(size=(2, 200)), tmp_path / "run #1: ${a}.csv"
    pd.DataFrame({"#cell": np.arange(200) // 10, "x": x[0], "[Na+]": x.sum(0)}).to_csv(path, index=False)
    data = [f"--data.path={path}", "--data.target=[Na+]", "--data.task_column=#cell"]
    folder, quiet = RunFolder(tmp_path / "run"), "--trainer.logger=false"
    run(["fit", "--config=table_dkt", *data, *QUICK, "--trainer.max_steps=2", quiet, f"--run_dir={folder.path}"])
    run(["fit", f"--config={folder.config}", f"--run_dir={folder.path}"])
    run(["test", f"--ckpt_path={folder.best}", quiet, f"--run_dir={folder.path / 'again'}"])
    assert folder.child("again").read_results()["test"] == folder.read_results()["test"]


@pytest.mark.parametrize(("text", "targets"), [("[a, #b]", ["a", "#b"]), ('["[Ca, free]"]', ["[Ca, free]"])])
def test_a_list_names_several_targets(text, targets):
    data = Settings("fit", ["--config=table_dkt", "--data.target", text, "--data.bounds=[0,null]"]).datamodule
    assert (data.targets, data.bounds) == (targets, (0, np.inf))


@pytest.mark.parametrize(("text", "bounds"), [("0,100", (0, 100)), ("[0,inf]", (0, np.inf)), ("-inf, 1", (-np.inf, 1))])
def test_bounds_are_taken_as_people_write_them(text, bounds):
    given = Settings("fit", ["--config=table_dkt", "--data.bounds", text])
    stored = Settings("test", ["--ckpt_path=any"], stored=given.record())
    assert given.datamodule.bounds == stored.datamodule.bounds == bounds
