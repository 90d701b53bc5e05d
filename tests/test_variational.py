"""The sparse layer against GPyTorch, the Gibbs kernel, and the models that fit one table."""

from dataclasses import replace

import gpytorch
import pytest
import torch
from lightning import Callback
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import GEBCO
from fsreg.episodes import Episodes, Points
from fsreg.nn.gibbs import Gibbs, Paciorek
from fsreg.nn.kernels import RBF, Matern, build_kernel
from fsreg.nn.variational.layer import SparseLayer
from fsreg.nn.variational.starts import k_means
from fsreg.nn.warps import SplineWarp
from tests.helpers import perturb, train, unit_schema

SMALL = {"inducing": 12, "hidden_inducing": 6}
MODELS = {
    "sgp": lambda: fsreg.SparseGP(inducing=12),
    "dkl": lambda: fsreg.VariationalDKL(widths=[16], inducing=12),
    "dgp": lambda: fsreg.DeepGP(**SMALL),
    "narrow_dgp": lambda: fsreg.DeepGP(latent=1, **SMALL),
    "dnsgp": lambda: fsreg.NonStationaryGP(**SMALL),
    "deep_tdgp": lambda: fsreg.TDGP(depth=2, kernel=Matern(), warp=SplineWarp(conditional=False), **SMALL),
    "gibbs_dkt": lambda: fsreg.DKT(torch.nn.Identity(), Gibbs(), gp_lr=0.05),
}


class Reference(gpytorch.models.ApproximateGP):
    def __init__(self, layer, strategy):
        q = gpytorch.variational.CholeskyVariationalDistribution(len(layer.inducing))
        super().__init__(strategy(self, layer.inducing.detach(), q, jitter_val=layer.jitter))
        self.kernel = layer.kernel.kernel
        self.double().variational_strategy.variational_params_initialized.fill_(1)
        q.variational_mean.data = layer.mean[0, :, 0]
        q.chol_variational_covar.data = (
            layer.lower[0].tril(-1) + torch.nn.functional.softplus(layer.raw_diagonal[0]).diag()
        )

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


def test_the_layer_agrees_with_gpytorch():
    layer = perturb(SparseLayer(build_kernel(gpytorch.kernels.RBFKernel(), 2), features=2, inducing=5))
    reference, x = Reference(layer, gpytorch.variational.VariationalStrategy), torch.randn(7, 2).double()
    ours, theirs = layer(x), reference(x)
    assert_close(ours.mean.flatten(), theirs.mean)
    assert_close(ours.variance.flatten(), theirs.variance, rtol=0, atol=1e-5)
    assert_close(ours.kl, reference.variational_strategy.kl_divergence())


def test_the_sparse_gp_with_every_input_inducing_is_the_exact_gp():
    points = Points(3 * torch.randn(1, 8, 2).double(), torch.randn(1, 8).double())
    regressor = fsreg.SparseGP().regressor
    regressor.build(replace(unit_schema(2), single_task=True, training_points=8))
    regressor.initialize(points)
    covariance = torch.exp(-0.5 * torch.cdist(points.x, points.x) ** 2) + regressor.noise * torch.eye(8)
    exact = torch.distributions.MultivariateNormal(torch.zeros(8).double(), covariance).log_prob(points.y)
    assert_close(-8 * regressor.loss(Episodes(points, points.columns(slice(0)))), exact, rtol=0, atol=1e-3)


def test_pacioreks_kernel_is_its_formula_and_gibbs_starts_as_a_squared_exponential():
    h = torch.randn(9, 4).double()
    x, lengthscale = h[:, :2], h[:, 2:].exp()
    total = lengthscale[:, None] ** 2 + lengthscale**2
    factors = (2 * lengthscale[:, None] * lengthscale / total).sqrt() * torch.exp(-((x[:, None] - x) ** 2) / total)
    assert_close(build_kernel(Paciorek(), 4)(h, h), factors.prod(-1))
    assert_close(build_kernel(Gibbs(), 2)(x, x), build_kernel(RBF(lengthscale=0.5**0.5), 2)(x, x))


def test_inputs_with_few_values_still_get_distinct_inducing_points():
    assert len(k_means(torch.eye(3).double().repeat(20, 1), 10).unique(dim=0)) == 10


@pytest.mark.parametrize("name", MODELS)
def test_a_model_learns_from_minibatches_and_predicts_each_point_alone(name, tmp_path):
    data = GEBCO(points=300, fold=0, support=80)
    model = train(MODELS[name](), data, 100)
    model.regressor.loss(model.standardizer(data.training_batch(0))).sum().backward()
    assert all(p.grad is not None for p in model.parameters() if p.requires_grad)
    query = next(data.evaluation_batches("heldout")).query
    x, y = query.x[0], query.y[0]
    prediction = model.predict(x)
    unexplained = 0.75 if name == "narrow_dgp" else 0.5  # one latent dimension cannot hold a map
    assert (prediction.mean - y).square().mean() < unexplained * y.var()
    model.save(tmp_path / "model.ckpt")
    alone = fsreg.load(tmp_path / "model.ckpt").predict(x[5:6])
    assert_close(alone.log_prob(y[5:6]), prediction.log_prob(y)[5:6], rtol=1e-4, atol=1e-4)


def test_the_articles_schedule_holds_the_noise_and_restarts_adam():
    seen = []

    class Watch(Callback):
        def on_train_batch_end(self, trainer, model, *_):
            adam = trainer.optimizers[0]
            age = int(adam.state[model.regressor.inducing]["step"])
            seen.append((adam.param_groups[0]["lr"], age, model.regressor.noise.item()))

    model = fsreg.SparseGP(inducing=5, three_phases=True, gp_lr=0.1)
    start = model.regressor.noise.item()
    train(model, GEBCO(points=50, fold=0), 14, callbacks=[Watch()])
    rates, ages, noises = zip(*seen, strict=True)
    assert rates == pytest.approx([0.1] + [0.01] * 3 + [0.001] * 10)
    assert ages == (1, 1, 2, 3, *range(1, 11))
    assert [noise == start for noise in noises] == [True] * 4 + [False] * 10
