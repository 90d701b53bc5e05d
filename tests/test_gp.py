"""DKT and its kernels against GPyTorch."""

import math

import gpytorch
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import fsreg
from fsreg.distributions.linalg import factorize
from fsreg.episodes import Episodes, Points
from fsreg.limits import MAX_POINTS
from fsreg.nn import kernels
from fsreg.nn.tabular import RandomEffects
from tests.helpers import SEED, perturb, unit_schema


class Oracle(gpytorch.models.ExactGP):
    """GPyTorch's exact GP with the parameters of one of ours."""

    def __init__(self, gp, base_kernel, features, y):
        super().__init__(features, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.kernel = gpytorch.means.ConstantMean(), gpytorch.kernels.ScaleKernel(base_kernel)
        self.double()
        self.mean.constant = gp.level.detach()[0]
        self.kernel.outputscale = gp.kernels[0].log_variance.detach().exp()
        self.kernel.base_kernel.lengthscale = gp.kernels[0].log_lengthscale.detach().exp()
        self.likelihood.noise = gp.noise(features[None])[0, 0].detach()

    def forward(self, features):
        return gpytorch.distributions.MultivariateNormal(self.mean(features), self.kernel(features))


PAIRS = {
    "rbf": lambda: (kernels.RBF(), gpytorch.kernels.RBFKernel()),
    "rbf_ard": lambda: (kernels.RBF(ard=True), gpytorch.kernels.RBFKernel(ard_num_dims=40)),
    **{
        f"matern_{nu}": lambda nu=nu: (kernels.Matern(nu=nu), gpytorch.kernels.MaternKernel(nu))
        for nu in (0.5, 1.5, 2.5)
    },
}


def make(pair, **options):
    ours, theirs = PAIRS[pair]()
    model = fsreg.DKT(kernel=ours, **options)
    model.build(unit_schema(2))
    perturb(model)
    x, y = torch.randn(1, 12, 2), torch.randn(1, 12).double()
    features = model.regressor.features(x)[0].detach().double()
    episodes = Episodes(Points(x[:, :5], y[:, :5]), Points(x[:, 5:], y[:, 5:]))
    return model, theirs, episodes, features, y[0]


@pytest.mark.parametrize("pair", PAIRS)
def test_marginal_loss_equals_gpytorch(pair):
    model, kernel, episodes, features, y = make(pair)
    oracle = Oracle(model.regressor.gp, kernel, features, y)
    expected = -gpytorch.mlls.ExactMarginalLogLikelihood(oracle.likelihood, oracle)(oracle(features), y)
    assert_close(model.regressor.loss(episodes)[0], expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("pair", PAIRS)
def test_posterior_and_predictive_loss_equal_gpytorch(pair):
    model, kernel, episodes, features, y = make(pair, objective="predictive")
    oracle = Oracle(model.regressor.gp, kernel, features[:5], y[:5]).eval()
    expected = oracle.likelihood(oracle(features[5:]))
    distribution = model.regressor.predict(model.regressor.condition(episodes.support), episodes.query.x)
    close = {"rtol": 1e-5, "atol": 1e-5}
    assert_close(distribution.mean[0], expected.mean, **close)
    assert_close(distribution.variance[0], expected.variance, **close)
    assert_close(distribution.covariance()[0], expected.covariance_matrix, **close)
    assert_close(distribution.joint_log_prob(episodes.query.y)[0], expected.log_prob(y[5:]), **close)
    marginals = torch.distributions.Normal(expected.mean, expected.stddev)
    assert_close(model.regressor.loss(episodes)[0], -marginals.log_prob(y[5:]).mean(), **close)


def test_leave_one_out_equals_leaving_one_out():
    model, _, _, features, y = make("rbf")
    gp, h, z = model.regressor.gp, features[None], y[None, :, None]
    residual, variance = gp.leave_one_out(gp.condition(h, z, None))
    expected_mean, expected_variance = gp.marginals(gp.condition(h[:, 1:], z[:, 1:], None), h[:, :1])
    assert_close((z[:, :1] - residual[:, :1], variance[:, :1]), (expected_mean, expected_variance))


def test_spectral_mixture_equals_gpytorch_in_one_dimension():
    ours = perturb(kernels.build_kernel(kernels.SpectralMixture(), 1))
    theirs = gpytorch.kernels.SpectralMixtureKernel(4).double()
    theirs.mixture_weights = ours.log_weight.detach().exp().flatten()
    theirs.mixture_means = ours.frequency.detach().abs().view(4, 1, 1) / (2 * math.pi)
    theirs.mixture_scales = ours.log_bandwidth.detach().exp() / (2 * math.pi)
    a, b = torch.randn(2, 6, 1).double()
    assert_close(ours(a, b), theirs(a, b).to_dense())


KERNELS = {
    "rbf": kernels.RBF,
    "matern": kernels.Matern,
    "spectral": kernels.SpectralMixture,
    "linear": kernels.Linear,
    "nn_linear": kernels.NNLinear,
    "sum": lambda: kernels.Sum([kernels.Constant(), gpytorch.kernels.RQKernel()]),
}


@pytest.mark.parametrize("name", KERNELS)
@given(features=st.sampled_from([1, 3, 2916]), points=st.integers(1, 30), seed=st.integers(0, 999))
def test_kernels_are_positive_semidefinite_with_finite_gradients(name, features, points, seed):
    torch.manual_seed(seed)
    kernel = kernels.build_kernel(KERNELS[name](), features)
    x = torch.randn(2, points, features).double().repeat(1, 2, 1).requires_grad_()  # with duplicates
    covariance = kernel(x, x)
    assert_close(covariance.diagonal(dim1=-2, dim2=-1), kernel.diagonal(x))
    assert torch.linalg.eigvalsh(covariance).min() > -1e-8
    assert torch.autograd.grad(covariance.sum(), x)[0].isfinite().all()


def test_a_gpytorch_kernel_keeps_its_active_dimensions():
    kernel = kernels.build_kernel(gpytorch.kernels.RBFKernel(active_dims=[0]), 2)
    a, b = torch.tensor([[[0.0, 0.0]], [[0.0, 9.0]]]).double()
    assert kernel(a, b).item() == pytest.approx(1)


def test_a_failed_factorisation_is_nan_for_that_task_only():
    factor = factorize(torch.stack([torch.eye(2), -torch.eye(2)]).double())
    assert factor[0].isfinite().all()
    assert factor[1].isnan().all()


def test_long_queries_are_cut_into_pieces_without_changing_the_answer(monkeypatch):
    model, _, episodes, _, _ = make("rbf")
    arguments = (episodes.support.x, episodes.support.y, episodes.query.x)
    whole = model.predict(*arguments)
    monkeypatch.setattr("fsreg.pieces.NUMBERS_AT_ONCE", 40)
    assert_close(
        model.predict(*arguments).log_prob(episodes.query.y), whole.log_prob(episodes.query.y), rtol=1e-5, atol=0
    )


def test_a_support_past_the_limit_is_refused():
    model, *_ = make("rbf")
    with pytest.raises(fsreg.InputError, match="TDGP or the sparse GP"):
        model.predict(torch.zeros(MAX_POINTS + 1, 2), torch.zeros(MAX_POINTS + 1), torch.zeros(1, 2))


@pytest.mark.parametrize("option", [{"support_scaling": "absolute"}, {"summary_features": 4}, {"neighbor_features": 4}])
def test_support_labels_may_not_score_themselves(option):
    with pytest.raises(fsreg.InputError, match="predictive"):
        fsreg.DKT(objective="marginal", **option)


def test_random_effects_is_the_sum_of_gpytorchs_kernels():
    torch.manual_seed(SEED)
    kernel, a, b = RandomEffects(), torch.randn(2, 5, 3).double(), torch.randn(2, 4, 3).double()
    kernel.build(3)
    stds, scales = (perturb(kernel).start + kernel.raw).exp().split([4, 3])
    pairs = [(a * scale, b * scale) for scale in kernel.relevance.exp() * scales[:, None, None]]
    terms = [1, pairs[0][0] @ pairs[0][1].mT]
    for nu, length, pair in zip((1.5, 0.5), (3**0.5, 1.0), pairs[1:], strict=True):
        terms.append(gpytorch.kernels.MaternKernel(nu).double().initialize(lengthscale=length)(*pair).to_dense())
    assert_close(kernel(a, b), sum(std**2 * term for std, term in zip(stds, terms, strict=True)), rtol=1e-6, atol=1e-6)
    assert_close(kernel.diagonal(a), kernel(a, a).diagonal(dim1=1, dim2=2))
