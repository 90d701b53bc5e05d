import copy
import re

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch.callbacks import LambdaCallback
from torch import nn
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import Sines
from fsreg.datamodules.base import EvaluationSet, Splits
from fsreg.datamodules.samplers import Groups
from fsreg.inputs import Images
from fsreg.nn.backbones import MLP, DilatedConvNet, MetaRegularized, Torchvision
from fsreg.nn.features import Features
from tests.helpers import perturb, train


def test_the_dilated_net_equals_dilated_convolutions():
    features = Features(DilatedConvNet())
    assert features.build((1, 100, 100)) == 2916
    expected = images = torch.randn(3, 1, 100, 100)
    for layer in list(features.backbone)[::2]:
        expected = F.conv2d(expected, layer.weight, layer.bias, stride=2, dilation=2).relu()
    assert_close(features(images[None])[0], expected.flatten(1))


@pytest.mark.parametrize(
    "backbone",
    [
        lambda: Torchvision("resnet18", features=5),
        lambda: Torchvision("squeezenet1_1", features=5).apply(lambda m: setattr(m, "p", 0.0)),
        lambda: nn.Sequential(nn.Conv2d(1, 5, 32), nn.BatchNorm2d(5)),
    ],
)
def test_an_images_features_do_not_depend_on_its_batch(backbone):
    features = Features(backbone())
    assert features.build((1, 32, 32)) == 5
    images = torch.randn(2, 3, 1, 32, 32)
    assert_close(features.train()(images)[:1], features(images[:1]), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", ["resnet18", "densenet121", "mnasnet0_5"])
def test_pretrained_weights_fill_all_but_the_new_head(name, monkeypatch):
    import torchvision

    source = perturb(torchvision.models.get_model(name)).state_dict()
    published = copy.copy(source)
    if name == "densenet121":  # whose file has the names of an old torch
        old = r"(denselayer\d+\.[a-z]+)(\d)(?!\.num_batches)"
        published = {re.sub(old, r"\1.\2", key): value for key, value in source.items()}
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *args, **kwargs: published)
    backbone = Torchvision(name, weights="DEFAULT", features=5)
    assert Features(backbone).build((3, 32, 32)) == 5
    backbone.load_weights()
    state = backbone.network.state_dict()
    missed = {key for key in source if not torch.equal(state[key], source[key])}
    assert missed == {f"{backbone.head}.weight", f"{backbone.head}.bias"}


def starts(make, data, folder, **options):
    """The first layer's weights at the start of each restart."""
    seen = []

    def note(trainer, model):
        seen.append(next(model.regressor.features.parameters()).detach().clone())

    quiet = {"logger": False, "enable_progress_bar": False, "callbacks": [LambdaCallback(on_train_start=note)]}
    fsreg.fit(make(), data, max_steps=1, run_dir=folder, **quiet, **options)
    return seen


class Drawn(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(1, 4))

    def forward(self, x):
        return x @ self.weight


class Pictures(Sines):
    def read(self):
        views = Groups.stacked(torch.arange(4 * 32 * 32).byte().view(2, 2, 1, 32, 32), torch.arange(4.0).view(2, 2))
        held = EvaluationSet(views, 1, 1, 1)
        return Splits(views, held, {"heldout": held}, Images(1, [32, 32]), "pictures", "0")


@pytest.mark.parametrize("kind", ["python", "config", "torchvision"])
def test_the_seed_and_restarts_reach_a_backbone_that_was_made_before_them(kind, tmp_path, no_figures):
    config = tmp_path / "drawn.yaml"
    config.write_text("model: {class_path: fsreg.DKT, init_args: {backbone: tests.test_backbones.Drawn}}")
    make = {
        "python": lambda: fsreg.DKT(nn.Sequential(nn.Linear(1, 8), nn.LayerNorm(8), nn.Linear(8, 1))),
        "config": lambda: config,
        "torchvision": lambda: fsreg.DKT(Torchvision("squeezenet1_1", features=2)),
    }[kind]
    data = (Pictures if kind == "torchvision" else Sines)(tasks_per_step=1, validation_tasks=1, test_tasks=1)
    first, again = (starts(make, data, tmp_path / name, restarts=2) for name in ("first", "again"))
    assert_close(first, again, rtol=0, atol=0)
    assert not torch.equal(*first)
    assert not torch.equal(first[0], starts(make, data, tmp_path / "other", seed=1, restarts=2)[0])


@pytest.mark.parametrize("change", [lambda layer: perturb(layer, 0.01), lambda layer: nn.init.zeros_(layer.weight)])
def test_a_backbone_with_weights_of_its_own_keeps_them(change, tmp_path, no_figures):
    backbone = nn.Sequential(nn.Linear(1, 32), nn.Linear(32, 32))
    change(backbone[1])
    given = backbone[0].weight.detach().clone()
    (start,) = starts(lambda: fsreg.DKT(backbone), Sines(validation_tasks=1, test_tasks=1), tmp_path)
    assert torch.equal(start, given)


def test_meta_regularisation_draws_in_training_only_and_has_the_gaussian_kl():
    backbone = MetaRegularized(MLP(), strength=1.0, std=0.1)
    features, x = Features(backbone), torch.randn(1, 4, 2)
    features.build((2,))
    assert not torch.equal(features(x), features(x))
    assert torch.equal(features.eval()(x), features(x))
    means = nn.utils.parameters_to_vector(backbone.backbone.parameters())
    normal = torch.distributions.Normal
    assert_close(backbone.penalty(), torch.distributions.kl_divergence(normal(means, 0.1), normal(0, 1)).sum())


def test_a_backbone_of_the_wrong_shape_is_named():
    with pytest.raises(fsreg.InputError, match=r"DilatedConvNet cannot take inputs of shape \(1,\)"):
        Features(DilatedConvNet()).build((1,))


class Keeps(nn.Module):
    def __init__(self, width=3, gain=1.0):
        super().__init__()
        self.width, self.gain, self.layer = width, gain, nn.Linear(1, width)

    def forward(self, x):
        return self.gain * self.layer(x)


class Forgets(Keeps):
    def __init__(self, factor=1.0):
        super().__init__(gain=factor)


def test_a_users_module_is_rebuilt_from_its_attributes(tmp_path):
    model = train(fsreg.DKT(Keeps(5, gain=2.0)), Sines(validation_tasks=1), 2)
    model.save(tmp_path / "model.ckpt")
    task = ([1.0, 2.0], [0.5, 1.0], [0.0, 3.0])
    assert torch.equal(fsreg.load(tmp_path / "model.ckpt").predict(*task).mean, model.predict(*task).mean)


def test_a_module_that_cannot_be_rebuilt_is_asked_for_and_never_guessed(tmp_path):
    model = train(fsreg.DKT(Forgets(2.0)), Sines(validation_tasks=1), 2)
    with pytest.warns(UserWarning, match="cannot rebuild this Forgets"):
        model.save(tmp_path / "model.ckpt")
    with pytest.raises(fsreg.InputError, match="backbone=MyNet"):
        fsreg.load(tmp_path / "model.ckpt")
    loaded, task = fsreg.load(tmp_path / "model.ckpt", backbone=Forgets(2.0)), ([1.0], [0.5], [0.0])
    assert torch.equal(loaded.predict(*task).mean, model.predict(*task).mean)
