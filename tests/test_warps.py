import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchdiffeq import odeint

import fsreg
from fsreg.nn.warps import ODEWarp, SplineWarp
from fsreg.nn.warps.ode import DURATION
from tests.helpers import perturb

WARPS = {
    "ode": lambda: ODEWarp(width=16, tolerance=1e-6),
    "ode_unconditional": lambda: ODEWarp(width=16, tolerance=1e-6, conditional=False),
    "spline": lambda: SplineWarp(layers=2, width=8),
    "spline_unconditional": lambda: SplineWarp(conditional=False),
}


def make(name, seed=0, amount=0.3):
    torch.manual_seed(seed)
    warp = WARPS[name]()
    warp.build(3)
    return perturb(warp, amount), 3 * torch.randn(2, 9).double(), torch.randn(2, 9, 3).double()


@pytest.mark.parametrize("name", WARPS)
@given(seed=st.integers(0, 999))
def test_a_warp_inverts(name, seed):
    warp, y, context = make(name, seed)
    z, _ = warp.to_latent(y, context)
    assert (z - y).abs().max() > 0.01
    assert_close(warp.to_target(z, context), y, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", WARPS)
def test_the_log_slope_matches_autograd(name):
    warp, y, context = make(name)
    z, log_slope = warp.to_latent(y.requires_grad_(), context)
    assert_close(log_slope, torch.autograd.grad(z.sum(), y)[0].log(), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", WARPS)
def test_only_a_conditional_warp_reads_the_features(name):
    warp, y, context = make(name)
    assert torch.equal(warp.to_latent(y, context)[0], warp.to_latent(y, -context)[0]) != warp.conditional


def concatsquash_flow(warp, y, context):
    """The paper's flow as written, in float64, with autograd for the derivative."""
    state = (y.flatten(), torch.zeros(y.numel()).double())
    for field in warp.stack:

        def rate(t, state, field=field):
            linear = context.flatten(0, 1) @ field.from_context.weight.double().T + field.from_context.bias
            gates, shifts = (part.split(field.sizes, -1) for part in (linear + t * field.from_time).chunk(2, -1))
            z = state[0] if state[0].requires_grad else state[0].detach().requires_grad_()
            a = z[:, None]
            for layer, gate, shift in zip((field.first, field.second, field.third), gates, shifts, strict=True):
                a = (a @ layer.weight.double().T + layer.bias) * gate.sigmoid() + shift
                a = a if layer is field.third else a.tanh()
            return a[:, 0], torch.autograd.grad(a.sum(), z, create_graph=True)[0]

        path = odeint(rate, state, torch.tensor([0, DURATION]).double(), rtol=1e-10, atol=1e-10)
        state = tuple(part[-1] for part in path)
    return tuple(part.view_as(y) for part in state)


def test_both_ode_solvers_match_tight_dopri5():
    warp, y, context = make("ode", amount=0.5)
    expected = concatsquash_flow(warp, y, context)
    assert_close(warp.to_latent(y, context), expected, rtol=1e-4, atol=1e-4)
    warp.steps = 16
    assert_close(warp(y, context), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("steps", "tolerance"), [(1, 0.04), (3, 1e-3), (18, 2e-5)])
def test_the_training_solvers_gradients_approach_those_of_the_exact_flow(steps, tolerance):
    warp, y, context = make("ode", amount=0.5)
    warp.steps, inputs = steps, [y.requires_grad_(), context.requires_grad_(), *warp.parameters()]
    ours, exact = (
        torch.autograd.grad((0.5 * z**2 - log_slope).sum(), inputs)
        for z, log_slope in (warp(y, context), concatsquash_flow(warp, y, context))
    )
    for found, expected in zip(ours, exact, strict=True):
        assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("name", ["ode", "spline"])
def test_a_conditional_warp_fades_with_the_trust_in_its_features(name):
    warp, y, context = make(name)
    trusted, faded = (warp.faded(context, torch.full_like(y, trust)) for trust in (1, 0))
    assert_close(warp.to_latent(y, trusted), warp.to_latent(y, context))
    assert_close(warp.to_latent(y, faded), warp.to_latent(y, warp.faded(-context, torch.zeros_like(y))))
    assert (warp.to_latent(y, faded)[0] - warp.to_latent(y, context)[0]).abs().max() > 0.01


def test_the_training_solver_follows_its_error_up_and_down():
    warp, y, context = make("ode", amount=1.2)

    def losses():
        z, log_slope = warp(y, context)
        return (0.5 * z**2 - log_slope).mean(-1)

    z, log_slope = concatsquash_flow(warp, y, context)
    exact = (0.5 * z**2 - log_slope).mean(-1)
    with torch.no_grad():
        assert (losses() - exact).abs().mean() > 0.01
        for _ in range(8):
            warp.control_error(losses, lambda error: error)
        assert (losses() - exact).abs().mean() < 3e-3
        needed, warp.loss_tolerance = warp.steps, 10.0
        warp.control_error(losses, lambda error: error)
    assert warp.steps == needed - 1


def test_the_solvers_work_is_bounded(monkeypatch):
    warp, y, context = make("ode", amount=2.0)
    warp.max_steps, warp.loss_tolerance = 3, 1e-12
    with torch.no_grad():
        for _ in range(4):
            warp.control_error(lambda: warp(y, context)[1], lambda error: error)
    assert warp.steps == 3
    monkeypatch.setattr("fsreg.nn.warps.ode._MAX_ACCURATE_STEPS", 2)
    with pytest.raises(fsreg.TrainingError, match="cannot be solved"):
        warp.to_latent(y, context)


@pytest.mark.parametrize("name", WARPS)
def test_autocast_does_not_reach_a_warp(name):
    warp, y, context = make(name)
    with torch.autocast("cpu", torch.bfloat16):
        inside = warp(y, context)
    assert_close(inside, warp(y, context), rtol=0, atol=0)
