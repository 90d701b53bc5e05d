"""Checkpoints and run folders of every released format still open. Their files are never regenerated."""

import json
import shutil

import numpy as np
import pytest

import fsreg
from fsreg.cli import run
from fsreg.datamodules import Sines
from fsreg.nn.backbones import MLP
from fsreg.nn.warps import SplineWarp
from fsreg.runs.folder import RunFolder
from tests.helpers import ROOT, logged

STORED = ROOT / "tests/stored/format_1"
PREDICTIONS = json.loads((STORED / "predictions.json").read_text())
FINAL_LOSSES = json.loads((STORED / "final_losses.json").read_text())  # of the same runs, never stopped


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_checkpoint_predicts_what_it_did_when_it_was_saved(name, tmp_path):
    stored = PREDICTIONS[name]
    arguments = [np.uint8(one) if np.ndim(one) == 3 else one for one in stored["arguments"]]
    fsreg.load(STORED / f"{name}.ckpt").save(tmp_path / "again.ckpt")
    for path in (STORED / f"{name}.ckpt", tmp_path / "again.ckpt"):
        prediction = fsreg.load(path).predict(*arguments)
        assert prediction.mean.tolist() == pytest.approx(stored["mean"], rel=1e-4, abs=1e-5)
        if "q90" in stored:
            assert prediction.quantile(0.9).tolist() == pytest.approx(stored["q90"], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("name", ["stopped", "stopped_forecasts", *FINAL_LOSSES])
def test_a_stopped_run_resumes(name, tmp_path, monkeypatch, no_figures):
    folder = RunFolder(shutil.copytree(STORED / name, tmp_path / "run"))
    before = logged(folder.path, "val/loss")
    monkeypatch.chdir(STORED)
    if name == "stopped_python":
        backbone = MLP(widths=[4], features=2, activation="silu")
        model = fsreg.NGGP(backbone, warp=SplineWarp(bins=3, width=3), gp_lr=0.02)
        data = Sines(validation_tasks=2, test_tasks=2)
        fsreg.fit(model, data, max_steps=20, run_dir=folder.path, logger=False, enable_progress_bar=False)
    else:
        run(["fit", f"--config={folder.config}", f"--run_dir={folder.path}"])
    assert folder.read_results()["steps"] == 20
    assert before.items() < logged(folder.path, "val/loss").items()
    if name in FINAL_LOSSES:
        assert logged(folder.path, "train/loss")[20] == pytest.approx(FINAL_LOSSES[name], abs=1e-3)


@pytest.mark.parametrize(
    "command",
    [
        "fit --config=run/config.yaml --run_dir=run",
        "fit --config=run/config.yaml --init_from=run/checkpoints/best.ckpt --run_dir=new",
        "test --ckpt_path=run/checkpoints/best.ckpt --run_dir=new",
    ],
)
def test_a_run_on_a_benchmarks_images_resumes_starts_another_and_is_tested(
    command, tmp_path, fake_data, monkeypatch, no_figures
):
    shutil.copytree(STORED / "stopped_pose", tmp_path / "run")
    shutil.copytree(fake_data / "pose", tmp_path / "pose")
    monkeypatch.chdir(tmp_path)
    run(command.split())
    results = RunFolder(tmp_path / command.rpartition("=")[2]).read_results()
    assert results["steps"] == (20 if command.startswith("fit") else 10)
    assert np.isfinite(results["test"]["heldout"]["nll"]["mean"])
