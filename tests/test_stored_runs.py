"""Checkpoints and run folders of every released format still open. Their files are never regenerated."""

import json
import shutil

import numpy as np
import pytest

import fsreg
from fsreg.cli import run
from fsreg.runs.folder import RunFolder
from tests.helpers import ROOT, logged

STORED = ROOT / "tests/stored/format_1"
PREDICTIONS = json.loads((STORED / "predictions.json").read_text())


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_checkpoint_predicts_what_it_did_when_it_was_saved(name):
    arguments = PREDICTIONS[name]["arguments"]
    arguments = [np.uint8(one) if np.ndim(one) == 3 else one for one in arguments]
    mean = fsreg.load(STORED / f"{name}.ckpt").predict(*arguments).mean
    assert mean.tolist() == pytest.approx(PREDICTIONS[name]["mean"], rel=1e-4, abs=1e-5)


def test_a_stopped_run_resumes(tmp_path, no_figures):
    folder = RunFolder(shutil.copytree(STORED / "stopped", tmp_path / "run"))
    before = logged(folder.path, "val/loss")
    run(["fit", f"--config={folder.config}", f"--run_dir={folder.path}"])
    assert folder.read_results()["steps"] == 20
    assert before.items() < logged(folder.path, "val/loss").items()
