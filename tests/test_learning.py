"""Short trainings reach scores that a broken model could not."""

import math

import pytest
import torch

import fsreg
from fsreg.cli import run
from fsreg.runs.folder import RunFolder
from tests.helpers import SEED, logged

pytestmark = pytest.mark.usefixtures("no_figures")


def fit(folder, config, steps, *arguments):
    options = [f"--trainer.max_steps={steps}", f"--trainer.val_check_interval={steps}", "--trainer.logger=false"]
    options.append(f"--seed_everything={SEED}")
    run(["fit", f"--config={config}", f"--run_dir={folder}", "--data.test_tasks=100", *options, *arguments])
    sets = RunFolder(folder).read_results()["test"]
    return {name: {k: v["mean"] for k, v in scores.items() if isinstance(v, dict)} for name, scores in sets.items()}


def test_sines_come_near_the_bayes_limit_but_not_past_it(tmp_path):
    for scores in fit(tmp_path, "sines_nggp", 600).values():
        assert -0.73 < scores["nll"] < -0.5
        assert scores["coverage_90"] == pytest.approx(0.9, abs=0.04)


def test_a_backbone_in_bf16_ends_where_float32_does(tmp_path):
    options = ("--data.tasks_per_step=16", "--model.schedule=cosine")
    exact, mixed = (
        fit(tmp_path / precision, "paper/sines_dkt", 500, *options, f"--trainer.precision={precision}")["heldout"][
            "nll"
        ]
        for precision in ("32-true", "bf16-mixed")
    )
    assert 0 < abs(mixed - exact) < 0.05


def test_pose_in_bf16_follows_float32(tmp_path, real_data):
    """A short run: in a long one, two seeds end further apart than 0.05 nats."""
    options = [
        f"--data.path={real_data / 'pose'}",
        "--data.crop_to=24",
        "--data.validation_tasks=2",
        "--model.lr=0.001",
        "--model.gp_lr=0.01",
        "--model.optimizer=adam",  # Muon's steps are smaller at first
        "--model.schedule=cosine",
    ]
    exact, mixed = (
        fit(tmp_path / precision, "pose_nggp", 110, *options, f"--trainer.precision={precision}")["heldout"]["nll"]
        for precision in ("32-true", "bf16-mixed")
    )
    assert 0 < abs(mixed - exact) < 0.05
    assert exact < math.log(10) - 0.1  # which is chance


def test_nggp_finds_both_branches_of_bimodal_data_and_dkt_one(tmp_path):
    brisk = (1200, "--data.tasks_per_step=32", "--data.support=1")  # the support says nothing here
    scores = {name: fit(tmp_path / name, f"bimodal_sines_{name}", *brisk)["heldout"]["nll"] for name in ("dkt", "nggp")}
    assert scores["nggp"] < scores["dkt"] - 0.7
    edges = torch.tensor([[-1.2], [-0.2], [0.8], [1.8]])  # at x = 1.5 the branches are near −0.7 and 1.3
    dkt, nggp = (
        fsreg.load(RunFolder(tmp_path / name).best).predict([0.0], [0.3], [1.5]).cdf(edges)[:, 0].diff()
        for name in ("dkt", "nggp")
    )
    assert dkt.argmax() == 1
    assert nggp[1] < 0.1 < 0.3 < min(nggp[0], nggp[2])


@pytest.mark.parametrize(("name", "worst"), [("nasdaq", -3.6), ("eeg", -1.9), ("power", 1.3), ("qmul", 0.3)])
def test_nggp_learns_real_data(name, worst, tmp_path, real_data):
    fit(tmp_path, f"{name}_nggp", 300, f"--data.path={real_data / name}", "--data.test_tasks=2")
    assert logged(tmp_path, "val/nll")[300] < worst


def test_recalibration_widens_an_overconfident_model(tmp_path):
    untrained = ("--model.lr=0", "--model.gp_lr=0", "--model.kernel=fsreg.nn.kernels.Constant")
    plain, widened = (
        fit(tmp_path / flag, "sines_dkt", 1, *untrained, f"--model.recalibrate={flag}")["heldout"]["coverage_90"]
        for flag in ("false", "true")
    )
    assert plain < 0.6
    assert widened > plain + 0.25


def test_a_series_model_is_indifferent_to_the_level(tmp_path, fake_data):
    fit(tmp_path, "eeg_nggp", 20, f"--data.path={fake_data / 'eeg'}")
    model, y = fsreg.load(RunFolder(tmp_path).best), torch.tensor([3.0, -8.0, 5.0]).double()
    low, high = (model.predict([0, 2, 7], y + level, [1, 9]).quantile([0.1, 0.9]) - level for level in (0, 1e6))
    torch.testing.assert_close(low, high, rtol=1e-4, atol=1e-4)
