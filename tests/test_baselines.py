import copy

import torch
from torch.testing import assert_close

import fsreg
from fsreg.episodes import Episodes, Points
from tests.helpers import unit_schema


def test_maml_equals_a_loop_of_sgd_steps():
    model = fsreg.MAML(inner_steps=3, inner_lr=0.05)
    model.build(unit_schema())
    x, y, query = torch.randn(2, 5, 1), torch.randn(2, 5), torch.randn(2, 4, 1)
    for task in range(2):
        network = copy.deepcopy(model.regressor.head)
        optimizer = torch.optim.SGD(network.parameters(), 0.05)
        for _ in range(3):
            optimizer.zero_grad()
            (network(x[task])[:, 0] - y[task]).square().mean().backward()
            optimizer.step()
        assert_close(model.predict(x, y, query).mean[task], network(query[task])[:, 0])


def test_mamls_gradient_passes_through_the_inner_step():
    model = fsreg.MAML(inner_lr=0.2)
    model.build(unit_schema())
    regressor = model.regressor.double()
    episodes = Episodes(*(Points(torch.randn(2, 5, 1).double(), torch.randn(2, 5).double()) for _ in range(2)))
    bias = regressor.head[-1].bias
    (gradient,) = torch.autograd.grad(regressor.loss(episodes).sum(), bias)
    losses = []
    for change in (1e-6, -2e-6):
        bias.data += change
        losses.append(regressor.loss(episodes).sum())
    assert_close(gradient[0], (losses[0] - losses[1]) / 2e-6, rtol=1e-5, atol=1e-6)


def test_the_support_mean_is_the_mean_of_the_support():
    model = fsreg.SupportMean()
    model.build(unit_schema())
    assert model.predict([0.0, 1.0], [2.0, 5.0], [7.0]).mean.tolist() == [3.5]
