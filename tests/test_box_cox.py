"""The table recipes' warp."""

import math

import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from fsreg.episodes import Points
from fsreg.inputs.targets import usual
from fsreg.nn.warps import BoxCoxWarp
from tests.helpers import SEED, perturb


def test_box_cox_is_scipys_inside_the_range_and_straight_outside():
    torch.manual_seed(SEED)
    warp, context = BoxCoxWarp(), torch.zeros(1, 1)
    warp.build(1)
    warp.set_range(-1, 4)
    power, room = perturb(warp, 0.5).raw.tolist()
    y, shift = torch.linspace(-3, 8, 23).double()[:, None].requires_grad_(), 1 + math.exp(2 * room - 1.5)
    z, log_slope = warp.to_latent(y, context)
    assert_close(
        z[4:15].detach().numpy(),
        shift * stats.boxcox(1 + y[4:15].detach().numpy() / shift, 1 + power),
        rtol=1e-3,
        atol=1e-4,
    )
    assert_close(torch.autograd.grad(z.sum(), y)[0].log(), log_slope, rtol=0, atol=1e-4)
    assert_close(log_slope[14:], log_slope[14].expand(9, 1))
    assert_close(warp.to_target(z, context), y, rtol=1e-3, atol=1e-3)


def test_box_cox_starts_as_a_logarithm_for_many_orders_of_magnitude_only():
    task, x = torch.randn(64, 1).double(), torch.rand(64, 20).double()
    for y, power in ((10 ** (4 + task - 3 * x), 0), (4 + task - 3 * x, 1)):
        assert usual(y.flatten()).double().mean() > 0.998
        warp, context, standard = BoxCoxWarp(), x[..., None], (y - y.mean()) / y.std()
        warp.build(1)
        warp.set_range(*standard.aminmax())
        warp.initialize(Points(context, standard))
        z = warp.to_latent(standard, context)[0].detach()
        assert stats.pearsonr(z.flatten(), (y if power else y.log()).flatten()).statistic > 0.98
        assert ((warp.to_target(z, context) * y.std() + y.mean()) / y).median().item() == pytest.approx(1, abs=1e-3)
