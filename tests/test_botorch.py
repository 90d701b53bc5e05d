import runpy

import pandas as pd
import pytest
import torch

pytest.importorskip("botorch")

from botorch.acquisition import qLogExpectedImprovement
from botorch.optim import optimize_acqf

import fsreg
from fsreg.botorch import Surrogate
from fsreg.datamodules import Table
from tests.helpers import ROOT, perturb

MODELS = {
    "gaussian": fsreg.DKT,
    "warped": fsreg.NGGP,
    "rescaled": lambda: fsreg.NGGP(objective="predictive", support_scaling="absolute"),
}


@pytest.fixture(params=MODELS)
def problem(request):
    """An untrained model of a table with a log-scaled column, and five evaluations."""
    frame = pd.DataFrame({"dose": torch.logspace(-3, 0, 60), "heat": torch.rand(60), "y": 50 + 9 * torch.randn(60)})
    model = MODELS[request.param]()
    model.build(Table.from_frame(frame.assign(task=frame.index % 6), task_column="task").schema)
    return perturb(model, 0.1), torch.rand(5, 2).double(), 50 + 9 * torch.randn(5, 1).double()


def test_the_posterior_is_the_model_s_own_distribution(problem):
    model, x, y = problem
    candidates = torch.rand(4, 2, 3, 2).double()
    posterior = Surrogate(model, x, y).posterior(candidates)
    own = model.predict(x, y, pd.DataFrame(candidates[2, 1].numpy(), columns=["dose", "heat"]))
    torch.testing.assert_close(posterior.mean[2, 1, :, 0], own.mean, rtol=1e-4, atol=0)
    torch.testing.assert_close(posterior.variance[2, 1, :, 0], own.variance, rtol=1e-3, atol=0)
    draws = posterior.rsample(torch.Size([4000]))[:, 2, 1, :, 0].detach()
    torch.testing.assert_close(draws.T.corrcoef(), own.sample((4000,)).T.corrcoef(), rtol=0, atol=0.06)
    torch.testing.assert_close(own.cdf(draws).mean(0), torch.full((3,), 0.5).double(), rtol=0, atol=0.02)


def test_an_acquisition_function_has_true_gradients_and_can_be_optimised(problem):
    model, x, y = problem
    acquisition = qLogExpectedImprovement(Surrogate(model, x, y), best_f=y.mean())
    candidates = (0.2 + 0.6 * torch.rand(1, 2, 2).double()).requires_grad_()
    assert torch.autograd.gradcheck(acquisition, candidates, eps=1e-3, atol=1e-3, rtol=0.1)
    bounds = torch.tensor([[0.0, 0.0], [1.0, 1.0]]).double()
    _, best = optimize_acqf(acquisition, bounds, 2, 2, 32, options={"maxiter": 10}, retry_on_optimization_warning=False)
    assert best > acquisition(torch.rand(32, 2, 2).double()).median()


def test_the_example_beats_a_gp_from_scratch(no_figures):
    main = runpy.run_path(str(ROOT / "examples/bayesian_optimization.py"))["main"]
    regrets = main(steps=400, functions=6, evaluations=5)
    assert regrets["meta-trained DKT"][:, -1].mean() < regrets["GP from scratch"][:, -1].mean()
