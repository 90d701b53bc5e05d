"""Every shipped config runs, on generated files in the publishers' formats."""

import math

import pytest

import fsreg
from fsreg.cli import run
from fsreg.runs.configs import shipped_names
from fsreg.runs.folder import RunFolder
from tests.fake_samples import write_fsmol
from tests.helpers import QUICK

FOLDERS = {"pose": "pose", "qmul": "qmul", "power": "power", "nasdaq": "nasdaq", "eeg": "eeg", "uci": ""}
OWN_DATA = (
    "table_",
    "images_",
    "molecules_",
    "data/table",
    "data/images",
    "data/photos",
)  # run by the tests of users' own tables


def configs_for(name):
    """What makes a whole run of a config that is only a part of one."""
    folder, _, stem = name.rpartition("/")
    if stem in ("convolutional", "meta_regularized"):
        return ["data/qmul", "baselines/maml", name]
    if folder == "data":
        return [name, "baselines/gp"]
    if folder == "baselines":
        return ["data/sines", name]
    return ["paper/sines_nggp", name] if folder in ("kernels", "hardware") else [name]


def tiny_run(configs, folder, fake_data, device="cpu"):
    data = configs[0].rpartition("/")[2].split("_")[0]
    arguments = [f"--config={config}" for config in configs]
    if data == "fsmol":
        arguments.append(f"--data.path={write_fsmol(fake_data)}")
    if data in FOLDERS:
        arguments.append(f"--data.path={fake_data / FOLDERS[data]}")
    arguments += [
        "--trainer.max_steps=2",
        "--trainer.logger=false",
        f"--trainer.accelerator={device}",
        "--trainer.devices=1",
    ]
    arguments += ["--trainer.strategy=auto", "--data.tasks_per_step=1", "--restarts=1", *QUICK]
    run(["fit", *arguments, f"--run_dir={folder}"])
    return RunFolder(folder)


@pytest.mark.parametrize("name", [n for n in shipped_names() if "parts/" not in n and not n.startswith(OWN_DATA)])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_shipped_config_trains_tests_and_loads(name, device, tmp_path, fake_data, no_figures):
    folder = tiny_run(configs_for(name), tmp_path, fake_data, device)
    results = folder.read_results()
    scores = [score["mean"] for score in results["test"]["heldout"].values() if isinstance(score, dict)]
    assert scores
    assert all(map(math.isfinite, scores))
    assert type(fsreg.load(folder.best)).__name__ == results["model"]


@pytest.mark.parametrize("baseline", ["gp", "alpaca", "r2d2", "adkl", "maml", "feature_transfer_1", "cnp"])
def test_a_baseline_runs_on_images_and_only_a_density_is_scored_as_one(baseline, tmp_path, fake_data, no_figures):
    scores = tiny_run(["data/qmul", f"baselines/{baseline}"], tmp_path, fake_data).read_results()["test"]["heldout"]
    assert math.isfinite(scores["mse"]["mean"])
    assert ("nll" in scores) == (baseline in ("gp", "alpaca", "adkl", "cnp"))


def test_the_default_pose_run_says_that_its_objects_are_procedural(tmp_path, caplog):
    with caplog.at_level("INFO", "fsreg"):
        run(
            [
                "fit",
                "--config=pose_nggp",
                "--trainer.max_steps=2",
                "--trainer.logger=false",
                *QUICK,
                f"--run_dir={tmp_path}",
            ]
        )
    results = RunFolder(tmp_path).read_results()
    for text in (caplog.text, results["source"]["description"]):
        assert "procedural" in text
        assert "--data.path" in text
    assert "procedural" in results["data"]
    assert (tmp_path / "figures" / "images.png").stat().st_size > 10_000
