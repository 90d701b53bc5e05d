"""Lightning, GPyTorch and torch, used as their own manuals say."""

import pickle
from types import SimpleNamespace

import gpytorch
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import Sines
from fsreg.models.base import check_hardware
from fsreg.nn.backbones import MLP
from fsreg.nn.warps import ODEWarp
from tests.helpers import ROOT, SEED, logged, perturb, train, weights
from tests.test_guards import Waits

pytestmark = pytest.mark.filterwarnings("ignore::lightning.pytorch.utilities.warnings.PossibleUserWarning")
TASK = ([0.0, 1.0], [1.0, 2.0], [3.0, -1.0])
QUIET = {"logger": False, "enable_progress_bar": False}


def sines(**options):
    return Sines(validation_tasks=2, test_tasks=2, **options)


@pytest.mark.parametrize("score", ["val/mse", "val/crps"])
def test_a_plain_trainer_validates_ten_times_and_its_callbacks_monitor_a_score(score, tmp_path):
    saving = ModelCheckpoint(tmp_path, monitor=score, save_top_k=-1)
    Trainer(max_steps=20, callbacks=[saving], accelerator="cpu", **QUIET).fit(fsreg.DKT(), datamodule=sines())
    assert sorted(fsreg.load(path).trained_steps for path in saving.best_k_models) == [*range(2, 21, 2)]
    stopping = EarlyStopping(score, min_delta=1e9, patience=2)
    assert train(fsreg.DKT(), sines(), 20, callbacks=[stopping]).trained_steps == 6


def test_load_from_checkpoint_predicts_as_load_does(tmp_path):
    train(fsreg.NGGP(MLP(activation="tanh")), sines(), 2).save(tmp_path / "model.ckpt")
    model = fsreg.NGGP.load_from_checkpoint(tmp_path / "model.ckpt", map_location="cpu")
    assert torch.equal(model.predict(*TASK).mean, fsreg.load(tmp_path / "model.ckpt").predict(*TASK).mean)
    assert type(fsreg.DKT.load_from_checkpoint(ROOT / "tests/stored/format_1/nggp.ckpt")) is fsreg.NGGP
    with pytest.raises(fsreg.InputError, match="holds a NGGP, not a TDGP"):
        fsreg.TDGP.load_from_checkpoint(tmp_path / "model.ckpt")


def test_a_gpytorch_prior_counts_once_for_all_training_points():
    losses, data, prior = [], sines(), gpytorch.priors.NormalPrior(5.0, 0.001)
    for given in (None, prior):
        torch.manual_seed(SEED)
        kernel = gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(lengthscale_prior=given))
        start = kernel.base_kernel.lengthscale.item()
        losses.append(train(fsreg.DKT(kernel=kernel), data, 1).trainer.callback_metrics["train/loss"].item())
    expected = -torch.distributions.Normal(5.0, 0.001).log_prob(torch.tensor(start)) / data.schema.training_points
    assert losses[1] - losses[0] == pytest.approx(expected.item(), rel=1e-4)
    assert kernel.base_kernel.lengthscale > start


def test_apples_gpus_are_refused():
    trainer = SimpleNamespace(precision="32-true", strategy=SimpleNamespace(root_device=torch.device("mps")))
    with pytest.raises(fsreg.InputError, match="accelerator to cpu"):
        check_hardware(trainer)


def test_the_ode_solver_for_gpus_agrees_with_dopri5_and_seldom_waits(monkeypatch):
    warp, y, context = ODEWarp(width=16), 3 * torch.randn(5, 40).double(), torch.randn(40, 3)
    warp.build(3)
    perturb(warp)

    def solve():
        waits = Waits()
        waits.steps.append([])
        with torch.no_grad(), waits:
            return (*warp.to_latent(y, context), warp.to_target(y, context)), len(waits.steps[0])

    expected, many = solve()
    monkeypatch.setattr(ODEWarp, "_solve_adaptively", ODEWarp._solve_by_doubling)
    results, few = solve()
    assert_close(results, expected, rtol=3e-4, atol=3e-4)
    assert few <= 16 and 8 * few < many


def test_accumulated_batches_equal_the_larger_batch(tmp_path, no_figures):
    for parts in (1, 3):
        model, options = fsreg.NGGP(MLP(activation="tanh")), {"gradient_clip_val": 0.1, "log_every_n_steps": 2}
        data = sines(tasks_per_step=6 // parts)
        fsreg.fit(
            model, data, max_steps=6, accumulate_grad_batches=parts, run_dir=tmp_path / f"{parts}", **options | QUIET
        )
    assert_close(weights(tmp_path / "3"), weights(tmp_path / "1"), rtol=1e-3, atol=2e-4)
    for column in ("train/loss", "train/gradient_norm", "val/loss"):
        assert logged(tmp_path / "3", column) == pytest.approx(logged(tmp_path / "1", column), rel=1e-3)


def test_a_plain_trainer_returns_its_scores():
    model, trainer = train(fsreg.DKT(), sines(), 2), Trainer(accelerator="cpu", enable_checkpointing=False, **QUIET)
    for stage, name, key in [("test", "heldout", "test/heldout/crps"), ("validate", "validation", "val/crps")]:
        returned = getattr(trainer, stage)(model, datamodule=sines(), verbose=False)[0]
        assert returned[key] == pytest.approx(model.scores[name].summary()["crps"]["mean"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: fsreg.NGGP(torch.nn.Linear(1, 3), objective="predictive", summary_features=2, neighbor_features=2),
        lambda: fsreg.TDGP(inducing=4, hidden_inducing=4),
        lambda: fsreg.MAML(),
    ],
)
def test_a_float64_default_works_and_predictions_can_be_pickled(make, tmp_path, request):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    train(make(), sines(), 2).save(tmp_path / "model.ckpt")
    prediction = fsreg.load(tmp_path / "model.ckpt").predict(*TASK)
    assert torch.equal(pickle.loads(pickle.dumps(prediction)).mean, prediction.mean)
    torch.set_default_dtype(torch.float32)
    assert_close(
        fsreg.load(tmp_path / "model.ckpt").double().predict(*TASK).mean, prediction.mean, rtol=1e-4, atol=1e-4
    )
