"""CUDA against the CPU, whose kernels and factorisations are in float64."""

import copy

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import fsreg
from fsreg.cli import run
from fsreg.datamodules import Sines
from fsreg.nn.warps import ODEWarp
from fsreg.runs.folder import RunFolder
from tests.helpers import TRAIN, perturb, run_process, weights
from tests.test_table_report import curves

pytestmark = pytest.mark.gpu


@pytest.fixture
def tf32():
    previous, torch.backends.cuda.matmul.fp32_precision = torch.backends.cuda.matmul.fp32_precision, "tf32"
    yield
    torch.backends.cuda.matmul.fp32_precision = previous


MODELS = {
    "dkt": lambda: fsreg.DKT(torch.nn.Identity()),
    "spline": lambda: fsreg.NGGP(torch.nn.Identity()),
    "ode": lambda: fsreg.NGGP(torch.nn.Identity(), warp=ODEWarp()),
    "tdgp": lambda: fsreg.TDGP(),
}


@pytest.mark.parametrize("name", MODELS)
def test_cuda_matches_the_cpu_with_tf32_on(name, tf32):
    data, reference = Sines(), MODELS[name]()
    reference.build(data.schema)
    reference.regressor.initialize(reference.standardizer.points(data.sample()))
    model, batch = copy.deepcopy(perturb(reference, 0.05)).cuda(), data.training_batch(0)
    losses = [m.regressor.loss(m.standardizer(batch.to(m.device))).cpu() for m in (model, reference)]
    assert_close(*losses, rtol=1e-4, atol=1e-4)
    task = (batch.support.x, batch.support.y, batch.query.x)
    assert_close(*(m.predict(*task).log_prob(batch.query.y).cpu() for m in (model, reference)), rtol=1e-3, atol=1e-3)


def fit(folder, config, *arguments):
    run_process(*TRAIN, "fit", f"--config={config}", f"--run_dir={folder}", "--trainer.accelerator=cuda", *arguments)
    return RunFolder(folder).read_results()["test"]["heldout"]["nll"]["mean"]


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_ends_near_float32(precision, tmp_path):
    recipe = ("paper/sines_dkt", "--trainer.max_steps=1000", "--data.tasks_per_step=32")
    mixed = fit(tmp_path / "mixed", *recipe, f"--trainer.precision={precision}")
    assert mixed == pytest.approx(fit(tmp_path / "float32", *recipe), abs=0.05)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_make_the_update_of_one(tmp_path):
    for devices in (1, 2):
        fit(tmp_path / str(devices), "sines_nggp", "--trainer.max_steps=5", f"--trainer.devices={devices}")
    assert_close(weights(tmp_path / "2"), weights(tmp_path / "1"), rtol=1e-3, atol=2e-4)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("config", ["table_nggp", "table_tdgp"])
@pytest.mark.parametrize("roles", [["--data.task_column=task"], ["--data.ignore=task"]], ids=["tasks", "single task"])
def test_a_table_trains_draws_and_predicts_as_on_the_cpu(config, roles, precision, tmp_path):
    curves(20).to_csv(table := tmp_path / "table.csv", index=False)
    hardware = ["--trainer.accelerator=cuda", f"--trainer.precision={precision}"]
    run(
        [
            "fit",
            f"--config={config}",
            f"--data.path={table}",
            *roles,
            f"--run_dir={tmp_path}",
            "--trainer.max_steps=30",
            *hardware,
        ]
    )
    assert {"tasks", "calibration"} < {path.stem for path in tmp_path.glob("figures/*")}
    files = [f"--ckpt_path={RunFolder(tmp_path).best}", f"--support={table}", f"--query={table}"]
    run(["predict", *files, f"--output={tmp_path}/cpu.csv"])
    run(["predict", *files, f"--output={tmp_path}/cuda.csv", *hardware])
    cpu, cuda = (pd.read_csv(tmp_path / f"{device}.csv") for device in ("cpu", "cuda"))
    pd.testing.assert_frame_equal(cpu, cuda, atol=1e-3 if precision == "32-true" else 0.2)
    rows = curves(1, seed=9)
    on_cuda, on_cpu = (
        fsreg.load(RunFolder(tmp_path).best).to(d).suggest(rows[:5], rows[5:], goal="max", count=2)
        for d in ("cuda", "cpu")
    )
    pd.testing.assert_frame_equal(on_cuda, on_cpu, atol=1e-3)
