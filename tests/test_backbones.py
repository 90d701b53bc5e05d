import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import Sines
from fsreg.nn.backbones import MLP, DilatedConvNet, MetaRegularized, Torchvision
from fsreg.nn.features import Features
from tests.helpers import train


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


def test_pretrained_weights_fill_all_but_the_new_head(monkeypatch):
    import torchvision

    state = torchvision.models.resnet18().state_dict()
    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", lambda *args, **kwargs: state)
    backbone = Torchvision("resnet18", weights="DEFAULT", features=5)
    Features(backbone).build((3, 32, 32))
    backbone.load_pretrained()
    assert torch.equal(backbone.network.layer4[1].conv2.weight, state["layer4.1.conv2.weight"])
    assert backbone.network.fc.out_features == 5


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
