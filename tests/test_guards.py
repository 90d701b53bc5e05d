"""Non-finite steps, failed writes, mixed precision, and waits for the device."""

import pytest
import torch
from lightning import Callback
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import fsreg
from fsreg.datamodules import Power, Sines
from fsreg.models.optimizer import GuardedAdam, sort_parameters
from fsreg.nn.kernels import NNLinear
from fsreg.nn.warps import ODEWarp
from tests.helpers import train, unit_schema


class Poisoned(Sines):
    def __init__(self, steps):
        super().__init__(validation_tasks=2, test_tasks=2)
        self.bad_steps = steps

    def training_batch(self, step, rank=0, ranks=1):
        episodes = super().training_batch(step, rank, ranks)
        if step in self.bad_steps and rank == ranks - 1:
            episodes.query.y[0, 0] = torch.nan
        return episodes


class History(Callback):
    def __init__(self):
        self.weights = []

    def on_train_batch_end(self, trainer, model, *args):
        self.weights.append(torch.cat([p.detach().double().flatten() for p in model.parameters()]))


def fp16_on_the_cpu(scale):
    from lightning.pytorch.plugins import MixedPrecision

    return [MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=scale))]


@pytest.mark.parametrize("scaler", [False, True])
def test_a_non_finite_step_changes_no_weight_and_is_counted(scaler):
    history = History()
    plugins = fp16_on_the_cpu(64.0) if scaler else None
    model = train(
        fsreg.NGGP(weight_decay=0.1), Poisoned({2}), 5, callbacks=[history], gradient_clip_val=1.0, plugins=plugins
    )
    changed = [not torch.equal(a, b) for a, b in zip(history.weights, history.weights[1:], strict=False)]
    assert changed == [True, False, True, True]
    assert history.weights[-1].isfinite().all()
    assert model.skipped_steps == 1


def test_the_fp16_scalers_overflows_are_not_failures():
    plugins = fp16_on_the_cpu(2.0**50)
    model = train(fsreg.DKT(), Poisoned(()), 50, plugins=plugins)
    assert plugins[0].scaler.get_scale() < 2**30
    assert model.skipped_steps == 0


def test_a_run_of_failures_stops_the_job_with_advice():
    with pytest.raises(fsreg.TrainingError, match=r"Lower --model\.lr"):
        train(fsreg.DKT(), Poisoned(range(10, 999)), 999)


def test_clipping_inside_the_optimizer_equals_torchs():
    ours, theirs = (torch.ones(3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    guarded, plain = GuardedAdam([{"params": [ours], "lr": 0.1}]), torch.optim.Adam([theirs], 0.1)
    for size in (10.0, 0.1, 3.0):
        ours.grad = size * torch.randn(3).double()
        theirs.grad = ours.grad.clone()
        guarded.inspect(1.0)
        guarded.step()
        torch.nn.utils.clip_grad_norm_([theirs], 1.0)
        plain.step()
    assert_close(ours, theirs, rtol=1e-5, atol=1e-5)


def test_muon_steps_as_torchs_and_skips_a_gradient_that_is_not_finite():
    ours, theirs = (torch.ones(9, 12, requires_grad=True) for _ in range(2))
    guarded = GuardedAdam([{"params": [ours], "lr": 0.1, "weight_decay": 0.1, "muon": True}])
    plain = torch.optim.Muon([theirs], 0.1, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for size in (10.0, 0.01, torch.nan, 3.0):
        ours.grad = size * torch.randn(9, 12)
        theirs.grad = ours.grad.clone()
        guarded.inspect(1.0)
        guarded.step()
        if torch.nn.utils.clip_grad_norm_([theirs], 1.0).isfinite():
            plain.step()
    assert (ours - 0.97).abs().max() > 0.05
    assert_close(ours, theirs, rtol=0, atol=0.01)  # torch's is in bfloat16


def test_each_kind_of_parameter_has_its_own_rate():
    model = fsreg.NGGP(kernel=NNLinear())
    model.build(unit_schema())
    names = {parameter: name for name, parameter in model.regressor.named_parameters()}
    groups = {kind: {names[p] for p in some} for kind, some in sort_parameters(model.regressor).items()}
    assert groups["gp"] == {"gp.raw_noise", "gp.level", "gp.kernels.0.log_variance"}
    assert groups["warp"] == {name for name in names.values() if name.startswith("warp.")}
    history = History()
    train(fsreg.NGGP(lr=0.0, gp_lr=0.1), Poisoned(()), 3, callbacks=[history])
    assert (history.weights[0] != history.weights[-1]).sum() == 4


class Waits(TorchDispatchMode, Callback):
    """Records, for each training step, the operations that would make the host wait for a GPU."""

    WAITING = ("_local_scalar_dense", "nonzero", "masked_select", "_linalg_check_errors", "unique", "aten.equal")

    def __init__(self):
        super().__init__()
        self.steps = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        by_mask = "aten.index" in str(function) and "torch.bool" in str(
            [getattr(i, "dtype", 0) for i in args[1]] if isinstance(args[1], list) else ""
        )
        if by_mask or any(name in str(function) for name in self.WAITING):
            self.steps[-1].append(str(function))
        return function(*args, **(kwargs or {}))

    def on_train_batch_start(self, *args):
        self.steps.append([])
        self.__enter__()

    def on_train_batch_end(self, *args):
        self.__exit__(None, None, None)


@pytest.mark.parametrize("kind", [fsreg.DKT, fsreg.NGGP])
@pytest.mark.parametrize(
    "options", [{}, {"objective": "predictive", "noise": "learned", "summary_features": 2, "neighbor_features": 2}]
)
def test_a_training_step_never_waits_for_the_device(kind, options, fake_data):
    waits, data = Waits(), Power(fake_data / "power", min_support=1, validation_tasks=1)
    train(kind(**options), data, 4, callbacks=[waits], gradient_clip_val=1.0)
    assert waits.steps == [[]] * 4


def test_the_ode_warp_waits_only_when_it_checks_its_solver():
    waits = Waits()
    train(fsreg.NGGP(warp=ODEWarp(width=4)), Poisoned(()), 27, callbacks=[waits])
    assert [step for step, calls in enumerate(waits.steps) if calls] == [0, 25]


def test_compiling_happens_at_the_first_step_only_and_changes_no_checkpoint(monkeypatch, tmp_path):
    graphs, compile_with = [], torch.compile

    def count(graph, inputs):
        graphs.append(model.global_step)
        return graph

    monkeypatch.setattr(torch, "compile", lambda function, **options: compile_with(function, backend=count, **options))
    model = fsreg.NGGP(warp=ODEWarp(width=4, loss_tolerance=1e-12, max_steps=4, compile=True))
    train(model, Poisoned(()), 30).save(tmp_path / "model.ckpt")
    assert model.regressor.warp.steps == 4
    assert graphs == [0, 0]  # for the check of its error, and for training
    plain = fsreg.load(tmp_path / "model.ckpt", warp=ODEWarp(width=4))
    assert torch.equal(plain.predict([0.0], [1.0], [2.0]).median, model.predict([0.0], [1.0], [2.0]).median)
