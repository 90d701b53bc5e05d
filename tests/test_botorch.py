import runpy

import pandas as pd
import pytest
import torch

pytest.importorskip("botorch")

from botorch.acquisition import qKnowledgeGradient, qLogExpectedImprovement, qNegIntegratedPosteriorVariance
from botorch.acquisition.joint_entropy_search import qJointEntropySearch
from botorch.acquisition.predictive_entropy_search import qPredictiveEntropySearch
from botorch.acquisition.thompson_sampling import PathwiseThompsonSampling
from botorch.optim import optimize_acqf
from botorch.sampling.pathwise import draw_matheron_paths

import fsreg
from fsreg.botorch import Surrogate
from fsreg.datamodules import Table
from tests.helpers import ROOT, perturb

MODELS = {
    "gaussian": fsreg.DKT,
    "warped": fsreg.NGGP,
    "rescaled": lambda: fsreg.NGGP(objective="predictive", support_scaling="absolute"),
    "members": lambda: fsreg.NGGP(objective="predictive", robust=True, members=2),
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
    posterior = Surrogate(model, x, y).posterior(candidates, observation_noise=True)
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
    assert torch.autograd.gradcheck(acquisition, candidates, eps=1e-3, atol=5e-3, rtol=0.1)
    bounds = torch.tensor([[0.0, 0.0], [1.0, 1.0]]).double()
    _, best = optimize_acqf(acquisition, bounds, 2, 2, 32, options={"maxiter": 10}, retry_on_optimization_warning=False)
    assert best > acquisition(torch.rand(32, 2, 2).double()).median()


def test_a_warped_surrogate_keeps_to_the_bounds():
    frame = pd.DataFrame({"x": torch.rand(60), "y": torch.randn(60).clamp(min=0), "task": torch.arange(60) % 6})
    model, x = fsreg.NGGP(objective="predictive", robust=True), torch.rand(3, 1).double()
    model.build(Table.from_frame(frame, task_column="task").schema)
    posterior = Surrogate(model).posterior(x, observation_noise=True)
    assert posterior.rsample(torch.Size([100])).min() == 0
    torch.testing.assert_close(posterior.mean[:, 0], model.predict(x).mean, rtol=1e-4, atol=0)


@pytest.mark.parametrize("problem", ["gaussian"], indirect=True)
def test_the_noise_is_added_only_when_it_is_asked_for(problem):
    model, x, _ = problem
    surrogate, stated = Surrogate(*problem), torch.full((5, 1), 2.0).double()
    plain, own, given = (surrogate.posterior(x, observation_noise=noise).variance for noise in (False, True, stated))
    noise = model.regressor.gp.noise(torch.zeros(1, 5, 1)).T * model.schema.y_std**2
    torch.testing.assert_close([own - plain, given - plain], [noise, stated], rtol=1e-4, atol=0)


@pytest.mark.parametrize("problem", ["gaussian", "warped"], indirect=True)
def test_fantasies_equal_real_evaluations_and_paths_follow_the_posterior(problem):
    model, x, y = problem
    candidates, surrogate = 0.1 + 0.9 * torch.rand(3, 2).double(), Surrogate(*problem)
    imagined = Surrogate(model, x[:2], y[:2]).condition_on_observations(x[2:4], y[2:4].expand(6, 2, 1))
    fantasy, real = (
        imagined.condition_on_observations(x[4:], y[4:]).posterior(candidates),
        surrogate.posterior(candidates),
    )
    torch.testing.assert_close([fantasy.mean[5], fantasy.variance[5]], [real.mean, real.variance], rtol=2e-3, atol=1e-3)
    paths = draw_matheron_paths(surrogate, torch.Size([4000]))
    first = paths(candidates[:1]).detach()
    draws, expected = paths(candidates).detach(), real.rsample(torch.Size([4000]))[..., 0].detach()
    spread = float(expected.std(0).max())
    torch.testing.assert_close(draws[:, :1], first, rtol=0, atol=0.01 * spread)
    torch.testing.assert_close(draws.mean(0), expected.mean(0), rtol=0, atol=0.1 * spread)
    torch.testing.assert_close(draws.T.cov(), expected.T.cov(), rtol=0, atol=0.2 * spread**2)


@pytest.mark.parametrize("problem", ["gaussian"], indirect=True)
@pytest.mark.parametrize(
    "make",
    [
        lambda surrogate, x, y: qKnowledgeGradient(surrogate, num_fantasies=4),
        lambda surrogate, x, y: qNegIntegratedPosteriorVariance(surrogate, x),
        lambda surrogate, x, y: qJointEntropySearch(surrogate, x[:2] / 2, y.max().expand(2, 1)),
        lambda surrogate, x, y: qPredictiveEntropySearch(surrogate, x[:2] / 2),
        lambda surrogate, x, y: PathwiseThompsonSampling(surrogate),
    ],
)
def test_acquisitions_that_look_ahead_or_draw_functions_can_be_optimised(problem, make):
    acquisition, bounds = make(Surrogate(*problem), *problem[1:]), torch.tensor([[0.1, 0.1], [1.0, 1.0]]).double()
    best, value = optimize_acqf(
        acquisition, bounds, 2, 2, 8, options={"maxiter": 3}, retry_on_optimization_warning=False
    )
    assert best.shape == (2, 2) and value.isfinite()


def test_the_example_beats_a_gp_from_scratch(no_figures):
    main = runpy.run_path(str(ROOT / "examples/bayesian_optimization.py"))["main"]
    regrets = main(steps=400, functions=6, evaluations=5)
    assert regrets["meta-trained DKT"][:, -1].mean() < regrets["GP from scratch"][:, -1].mean()
