"""CUDA against the CPU, whose kernels and factorisations are in float64."""

import copy

import pytest
import torch
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import Sines
from fsreg.nn.warps import ODEWarp
from fsreg.runs.folder import RunFolder
from tests.helpers import TRAIN, perturb, run_process, weights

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
    run = ("paper/sines_dkt", "--trainer.max_steps=1000", "--data.tasks_per_step=32")
    mixed = fit(tmp_path / "mixed", *run, f"--trainer.precision={precision}")
    assert mixed == pytest.approx(fit(tmp_path / "float32", *run), abs=0.05)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_two_gpus_make_the_update_of_one(tmp_path):
    for devices in (1, 2):
        fit(tmp_path / str(devices), "sines_nggp", "--trainer.max_steps=5", f"--trainer.devices={devices}")
    assert_close(weights(tmp_path / "2"), weights(tmp_path / "1"), rtol=1e-3, atol=2e-4)
