"""Members that hold out tasks, and predict as one."""

import pytest
import torch
from torch.testing import assert_close

from fsreg.episodes import Episodes, Points
from tests.helpers import SEED, perturb, unit_schema
from tests.table_models import table_model


@pytest.fixture
def members():
    torch.manual_seed(SEED)
    model = table_model()
    model.build(unit_schema(2))
    support, query = (Points(torch.randn(3, 5, 2), torch.randn(3, 5).double()) for _ in range(2))
    return perturb(model.regressor.eval(), 0.1), Episodes(support, query, fold=torch.tensor([1, 1, 1]))


def test_a_member_learns_nothing_from_its_fold_and_alone_predicts_it(members):
    regressor, episodes = members
    first, held_out, last = regressor.each()
    loss = regressor.loss(episodes)
    assert_close(loss, (first.loss(episodes) + last.loss(episodes)) / 2, rtol=1e-4, atol=1e-4)
    loss.sum().backward()
    assert [bool(model.gp.level.grad.any()) for model in regressor.each()] == [True, False, True]
    posterior, x = regressor.held_out(regressor.condition(episodes.support), episodes.fold), episodes.query.x
    alone = held_out.predict(held_out.condition(episodes.support), x)
    assert_close(regressor.predict(posterior, x).quantile(0.2), alone.quantile(0.2))


def test_members_predict_the_moments_of_their_mixture(members):
    regressor, episodes = members
    each = [model.predict(model.condition(episodes.support), episodes.query.x).latent for model in regressor.each()]
    pooled = regressor.predict(regressor.condition(episodes.support), episodes.query.x).latent
    second = sum(one.covariance() + one.mean[..., None] * one.mean[:, None] for one in each) / 3
    assert_close(pooled.mean, sum(one.mean for one in each) / 3)
    assert_close(pooled.covariance(), second - pooled.mean[..., None] * pooled.mean[:, None])
    assert_close(pooled.variance, pooled.covariance().diagonal(dim1=1, dim2=2))
