import csv

import pytest

from fsreg.cli import run
from fsreg.runs.folder import RunFolder


def write_run(path, *, seed, mse, lr=0.1, fingerprint="a", name="sines_dkt", data_path="here"):
    folder = RunFolder(path)
    model, data = {"init_args": {"lr": lr}}, {"init_args": {"path": data_path}}
    folder.write_config({"seed_everything": seed, "model": model, "data": data})
    test = {"heldout": {"tasks": 5, "support": 5, "mse": {"mean": mse, "sem": 0.5}}}
    source = {"fingerprint": fingerprint}
    folder.write_results(
        {"config": name, "data": "sines", "model": "DKT", "seed": seed, "source": source, "test": test}
    )


def report(path, capsys, style="csv"):
    run(["report", str(path), "--format", style])
    text = capsys.readouterr().out
    return list(csv.DictReader(text.splitlines())) if style == "csv" else text


def test_only_runs_that_differ_in_their_seed_alone_are_averaged(tmp_path, capsys):
    write_run(tmp_path / "a", seed=0, mse=1.0)
    write_run(tmp_path / "a_again", seed=0, mse=1.0)
    write_run(tmp_path / "b", seed=1, mse=3.0, data_path="moved")
    write_run(tmp_path / "c", seed=2, mse=50.0, lr=0.2)
    write_run(tmp_path / "d", seed=3, mse=70.0, fingerprint="b")
    RunFolder(tmp_path / "a" / "fold_0").write_results({})
    rows = {row["config"]: row for row in report(tmp_path, capsys)}
    pooled = rows.pop("sines_dkt fingerprint=a model.lr=0.1")
    assert (pooled["seeds"], float(pooled["mse"]), float(pooled["mse_sem"])) == ("2", 2.0, pytest.approx(1.0))
    assert sorted(float(row["mse"]) for row in rows.values()) == [50, 70]
    assert "2.0 ± 1.0" in report(tmp_path, capsys, "terminal")


def test_names_stay_text(tmp_path, capsys):
    write_run(tmp_path, seed=0, mse=1.0, name="=1+1|<b>")
    assert report(tmp_path, capsys)[0]["config"] == "'=1+1|<b>"
    assert r"| =1+1\|\<b> |" in report(tmp_path, capsys, "markdown")
