"""TDGP against the authors' outputs, Monte Carlo, the direct formula, and its own stochastic form."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import fsreg
from benchmarks.tdgp import DirectGP
from fsreg.datamodules import GEBCO, Sines, Synthetic
from fsreg.episodes import Episodes, Points
from fsreg.nn.kernels import Matern
from fsreg.nn.variational import base, psi
from tests.helpers import perturb, train, unit_schema

GOLDEN = {
    name: torch.tensor(value, dtype=torch.float64)
    for name, value in json.loads(Path(__file__).with_name("tdgp_golden.json").read_text()).items()
    if name != "about"
}
ROWS = Points(GOLDEN["X"][None], GOLDEN["y"][None])
EXACT = {"rtol": 0, "atol": 1e-9}


def whole(points):
    return Episodes(points, points.columns(slice(0)))


def unsoftplus(value):
    return value.expm1().log()


def golden_regressor(*, bias=False, **options):
    """The authors' parameters, with no jitter: there every convention for it agrees."""
    regressor = fsreg.TDGP(latent=2, inducing=6, hidden_inducing=4, bias=bias, whiten=False, **options).regressor
    regressor.build(replace(unit_schema(3), single_task=True, training_points=20))
    layer, mean = regressor.map.layers[0], GOLDEN["q_mean"].mT
    layer.jitter = regressor.jitter = 0.0
    layer.inducing.data, layer.lower.data = GOLDEN["Z_v"], GOLDEN["q_chol"]
    layer.mean.data = torch.cat([mean, GOLDEN["q_mean_bias"][..., None]], -1) if bias else mean
    layer.raw_diagonal.data = unsoftplus(GOLDEN["q_chol"].diagonal(dim1=1, dim2=2))
    layer.kernel.raw_variance.data = unsoftplus(GOLDEN["w_variance"])
    layer.kernel.raw_lengthscale.data = unsoftplus(GOLDEN["w_lengthscales"])
    regressor.raw_noise.data = unsoftplus(GOLDEN["noise_variance"] - base.MIN_NOISE_VARIANCE)
    if regressor.conditions_on_support:
        regressor.inducing.data, regressor.raw_scale.data = GOLDEN["Z_u"], unsoftplus(GOLDEN["sigma_f"])
    return regressor


@pytest.mark.parametrize(("bias", "suffix"), [(False, "nojitter"), (True, "withbias_nojitter")])
def test_the_bound_the_kl_and_predictions_are_the_authors(bias, suffix):
    regressor = golden_regressor(bias=bias)
    assert_close(-20 * regressor.loss(whole(ROWS))[0], GOLDEN[f"elbo_{suffix}"], rtol=0, atol=1e-6)
    assert_close(regressor.map(ROWS.x)[1], GOLDEN[f"kl_{suffix}"], **EXACT)
    distribution = regressor.predict(regressor.condition(ROWS), GOLDEN["X_test"][None])
    assert_close(distribution.mean[0], GOLDEN[f"pred_mean_{suffix}"], **EXACT)
    assert_close(distribution.variance[0], GOLDEN[f"pred_var_{suffix}"] + GOLDEN["noise_variance"], **EXACT)


def test_gradients_are_the_authors_up_to_their_jitter():
    regressor = golden_regressor()
    (-20 * regressor.loss(whole(ROWS))).backward()
    layer = regressor.map.layers[0]

    def by_value(raw):
        return raw.grad / raw.sigmoid()

    gradients = {
        "Z_u": regressor.inducing.grad,
        "Z_v": layer.inducing.grad,
        "q_mean": layer.mean.grad.mT,
        "q_chol": layer.lower.grad + by_value(layer.raw_diagonal).diag_embed(),
        "sigma_f": by_value(regressor.raw_scale),
        "noise_variance": by_value(regressor.raw_noise),
        "w_variance": by_value(layer.kernel.raw_variance),
        "w_lengthscales": by_value(layer.kernel.raw_lengthscale),
    }
    for name, gradient in gradients.items():
        expected = GOLDEN[f"grad_{name}"]
        assert_close(gradient, expected, rtol=0, atol=1e-4 * float(expected.abs().max()), msg=name)


def test_the_moments_of_the_weights_are_the_authors():
    deformation = golden_regressor().map
    deformation.layers[0].jitter = float(GOLDEN["jitter"])
    weights = deformation.weights(GOLDEN["X_test"])
    assert_close(weights.mean, GOLDEN["W_mean_test"], **EXACT)
    assert_close(weights.variance, GOLDEN["W_var_test"], rtol=0, atol=1e-5)


def test_the_psi_statistics_match_monte_carlo():
    latent = psi.Latent(torch.randn(1, 3, 2).double(), torch.rand(1, 3, 2).double())
    inducing = torch.randn(4, 2).double()
    draws = latent.draw(torch.randn(200_000, 3, 2).double())
    kernel = torch.exp(-0.5 * (draws[:, :, None] - inducing).square().sum(-1))
    products = torch.einsum("snj,snk->njk", kernel, kernel) / len(draws)
    weights = inducing @ inducing.T
    assert_close(psi.psi1(latent, inducing)[0], kernel.mean(0), rtol=0, atol=3e-3)
    assert_close(psi.psi2_sum(latent, inducing)[0], products.sum(0), rtol=0, atol=5e-3)
    assert_close(
        psi.psi2_inner(latent, inducing, weights[None])[0], (products * weights).sum((1, 2)), rtol=0, atol=0.02
    )


@given(st.integers(1, 3), st.integers(1, 40), st.integers(1, 4), st.integers(1, 7), st.booleans())
def test_the_quick_route_has_the_direct_formulas_values_and_gradients(tasks, points, latent, inducing, recompute):
    quick = fsreg.TDGP(latent=latent, inducing=inducing, hidden_inducing=3).regressor
    direct = DirectGP(fsreg.TDGP(latent=latent, hidden_inducing=3).regressor.map)
    direct.set_output(inducing=inducing, start_noise=1, warp=None)
    for regressor in (quick, direct):
        regressor.build(replace(unit_schema(2), single_task=True, training_points=100))
    direct.load_state_dict(perturb(quick).state_dict())
    episodes = whole(Points(torch.randn(tasks, points, 2), torch.randn(tasks, points).double()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fsreg.pieces.NUMBERS_AT_ONCE", 1)
        patch.setattr(psi, "KEPT_ENTRIES", 0 if recompute else 10**6)
        losses = [regressor.loss(episodes) for regressor in (quick, direct)]
        sum(loss @ torch.arange(1.0, tasks + 1).double() for loss in losses).backward()
    assert_close(*losses, rtol=1e-6, atol=1e-6)
    assert_close(*([p.grad for p in regressor.parameters()] for regressor in (quick, direct)), rtol=1e-4, atol=1e-4)


def test_the_hand_written_gradients_match_finite_differences_on_padded_tasks():
    regressor = golden_regressor()
    z, mask = ROWS.y[:, :8].view(2, 4), torch.arange(4) < torch.tensor([[2], [4]])

    def bounds(x, _):  # gradcheck moves the inducing inputs in place
        return regressor.data_term(x, z * mask, mask)[0]

    regressor.inducing.data = regressor.inducing.data.clone()
    assert torch.autograd.gradcheck(bounds, (ROWS.x[0, :8].view(2, 4, 3).clone().requires_grad_(), regressor.inducing))


def test_the_stochastic_form_at_the_best_q_agrees_with_the_closed_form():
    collapsed, stochastic = golden_regressor(), golden_regressor(stochastic=True, draws=20_000)
    with torch.no_grad():
        prior, posterior = collapsed._prior(), collapsed.condition(ROWS)
        root = torch.linalg.cholesky(prior)
        psi2 = collapsed._statistics(collapsed.map(ROWS.x)[0], ROWS.y, None)[1][0]
        covariance = root.T @ torch.linalg.inv(prior + psi2 / collapsed.noise) @ root
        output, factor = stochastic.output, torch.linalg.cholesky(covariance)
        output.inducing.data, output.mean.data = GOLDEN["Z_u"], root.T @ posterior["weights"]
        output.lower.data, output.raw_diagonal.data = factor[None], unsoftplus(factor.diagonal())[None]
        output.kernel.log_variance.data = 2 * GOLDEN["sigma_f"].log()
        assert_close(stochastic.loss(whole(ROWS)), collapsed.loss(whole(ROWS)), rtol=3e-3, atol=0)
        drawn, exact = (r.predict(posterior, GOLDEN["X_test"][None]) for r in (stochastic, collapsed))
    assert_close((drawn.mean, drawn.variance), (exact.mean, exact.variance), rtol=0.05, atol=0.03)


def test_tasks_count_the_kl_once_and_padding_adds_nothing():
    regressor = fsreg.TDGP(inducing=6, hidden_inducing=4, tasks=2).regressor
    regressor.build(replace(unit_schema(3), training_points=20))
    perturb(regressor)
    halves = ROWS.map(lambda part: part.reshape(2, 10, *part.shape[2:]))
    bounds, kl = regressor.data_term(halves.x, halves.y, None)
    assert_close(-10 * regressor.loss(whole(halves)).sum(), bounds.sum() - kl)
    padded = replace(halves, mask=torch.arange(10) < torch.tensor([[7], [10]]))
    alone = halves.map(lambda part: part[:1, :7])
    assert_close(regressor.loss(whole(padded))[:1], regressor.loss(whole(alone)))


def test_an_empty_support_gives_the_prior_and_a_long_one_is_read_in_pieces(monkeypatch):
    regressor = golden_regressor()
    distribution = regressor.predict(regressor.condition(ROWS.columns(slice(0))), GOLDEN["X_test"][None])
    assert not distribution.mean.any()
    assert_close(distribution.variance[0], (GOLDEN["sigma_f"] ** 2 + GOLDEN["noise_variance"]).expand(6))
    at_once = regressor.condition(ROWS)
    monkeypatch.setattr("fsreg.pieces.NUMBERS_AT_ONCE", 200)
    assert_close(regressor.condition(ROWS), at_once)


def test_training_finds_the_synthetic_functions_one_latent_dimension(tmp_path):
    model = fsreg.TDGP(bias=False, inducing=25, hidden_inducing=20, start_scale=0.2, start_spread=0.5, gp_lr=0.1)
    results = fsreg.fit(model, Synthetic(), run_dir=tmp_path, max_steps=1000, logger=False, enable_progress_bar=False)
    assert results["test"]["heldout"]["standardized_nll"]["mean"] < -1.49  # the authors' sparse GP
    assert model.relevance()[1] < 0.01
    assert {"relevance", "latent_space", "lengthscales", "maps"} <= {p.stem for p in tmp_path.glob("figures/*.png")}


@pytest.mark.parametrize("options", [{}, {"depth": 2, "kernel": Matern()}])
def test_the_geometry_is_in_the_units_of_the_inputs(options):
    model = perturb(train(fsreg.TDGP(inducing=8, hidden_inducing=5, **options), GEBCO(points=50, fold=0), 2))
    x, step = torch.tensor([[-70.0, -15.0], [-75.0, -12.0]]).double(), 0.01 * torch.eye(2).double()
    slopes = [(model.geometry(x + s).latent_mean - model.geometry(x - s).latent_mean) / 0.02 for s in step]
    geometry = model.geometry(x.numpy())
    assert_close(geometry.jacobian, torch.stack(slopes, -1), rtol=1e-2, atol=1e-4)
    metric = geometry.jacobian.mT @ geometry.jacobian
    assert_close(geometry.lengthscales, torch.linalg.eigvalsh(metric).flip(-1).rsqrt())


def test_the_articles_field_is_the_local_metric_at_the_origin():
    model = perturb(train(fsreg.TDGP(inducing=8, hidden_inducing=5, bias=False), GEBCO(points=50, fold=0), 2))
    geometry = model.geometry([model.schema.x_mean])
    assert_close(geometry.inverse_lengthscales, geometry.jacobian.mT @ geometry.jacobian, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inducing": 41}, "41 inducing points do not suit 40 training inputs: set --model.inducing"),
        ({"hidden_inducing": 41}, "--model.hidden_inducing between 1 and 40"),
        ({"latent": 0}, "model.latent must be above 0"),
        ({"start_noise": -1}, "model.start_noise must be above 0"),
    ],
)
def test_impossible_sizes_are_refused(options, message):
    with pytest.raises(fsreg.InputError, match=message):
        train(fsreg.TDGP(**options), GEBCO(points=50, fold=0), 1)


def test_the_stochastic_form_refuses_episodes():
    with pytest.raises(fsreg.InputError, match="cannot learn from a task's support"):
        train(fsreg.TDGP(depth=2), Sines(), 1)
