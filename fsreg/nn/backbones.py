"""Networks that turn an input into features. Their first layers take their sizes from the data."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from fsreg.blueprint import Recorded
from fsreg.errors import InputError

Activation = Literal["relu", "silu", "tanh"]
_ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "tanh": nn.Tanh}


class MLP(Recorded, nn.Sequential):
    """A dense network.

    Args:
        widths: Units in each hidden layer.
        features: Outputs of a last, linear layer. Without one, the last hidden layer is the output.
        activation: The hidden layers' non-linearity.
    """

    def __init__(
        self, *, widths: Sequence[int] = (40, 40), features: int | None = None, activation: Activation = "relu"
    ) -> None:
        if min(*widths, features or 1, 1) < 1:
            raise InputError("an MLP's widths and features must be at least 1")
        hidden = [layer for width in widths for layer in (nn.LazyLinear(width), _ACTIVATIONS[activation]())]
        super().__init__(nn.Flatten(), *hidden, *([nn.LazyLinear(features)] if features else []))


class DilatedConvNet(Recorded, nn.Sequential):
    """Three 3×3 convolutions with stride 2, dilation 2 and ReLU (Patacchiola et al., 2020).

    Such a layer reads only the even pixels of the one before. Computing just those gives the same features from
    plain convolutions on a quarter of the image.

    Args:
        channels: Channels of each layer.
    """

    def __init__(self, *, channels: int = 36) -> None:
        super().__init__(*(m for stride in (2, 2, 1) for m in (nn.LazyConv2d(channels, 3, stride), nn.ReLU(True))))

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input[..., ::2, ::2])


class StridedConvNet(Recorded, nn.Sequential):
    """3×3 stride-2 convolutions of 32, 48 and 64 channels, pooled before the last, then a linear layer (Yin et al.).

    Args:
        features: Outputs of the linear layer.
    """

    def __init__(self, *, features: int = 64) -> None:
        first, second, third = (nn.LazyConv2d(channels, 3, stride=2, padding=1) for channels in (32, 48, 64))
        # ReLU and max-pooling commute, and pooling first leaves a quarter of the work
        layers = [first, nn.ReLU(True), second, nn.MaxPool2d(2), nn.ReLU(True), third, nn.ReLU(True)]
        super().__init__(*layers, nn.Flatten(), nn.LazyLinear(features))


class ConvNet(Recorded, nn.Sequential):
    """A small group-normalised network that trains quickly on a CPU.

    Args:
        channels: Channels of each stage, which halves the image.
        depth: Convolutions in each stage but the first.
        features: Outputs of the last layer.
    """

    def __init__(self, *, channels: Sequence[int] = (16, 32, 64, 64), depth: int = 1, features: int = 64) -> None:
        layers: list[nn.Module] = []
        for stage, width in enumerate(channels):
            for stride in [2] + [1] * (depth - 1 if stage else 0):
                convolution = nn.LazyConv2d(width, 3, stride, padding=1, bias=False)
                layers += [convolution, nn.GroupNorm(max(1, width // 8), width), nn.ReLU(True)]
        super().__init__(*layers, nn.Flatten(), nn.LazyLinear(features))


class Torchvision(Recorded, nn.Module):
    """A torchvision classifier, with a new last layer.

    Args:
        name: Such as `resnet18` or `mobilenet_v3_small`.
        weights: Pretrained weights, such as `DEFAULT`, which torchvision downloads. Their batch norm is frozen;
            without them it becomes group norm.
        features: Outputs of the new last layer.
    """

    def __init__(self, name: str = "resnet18", *, weights: str | None = None, features: int = 64) -> None:
        import torchvision

        super().__init__()
        if name not in torchvision.models.list_models(torchvision.models):
            raise InputError(f"torchvision has no classifier named {name!r}: see torchvision.models.list_models()")
        self.name, self.weights = name, weights
        self.network = torchvision.models.get_model(name, weights=None)
        modules = dict(self.network.named_modules())
        heads = [key for key, module in modules.items() if isinstance(module, nn.Linear | nn.Conv2d)]
        if isinstance(modules[heads[-1]], nn.Linear):
            self.network.set_submodule(heads[-1], nn.LazyLinear(features))
        else:
            self.network.set_submodule(heads[-1], nn.LazyConv2d(features, 1))
        self.head = heads[-1]
        for key, module in modules.items():
            if isinstance(module, nn.BatchNorm2d) and weights is None:
                self.network.set_submodule(key, nn.GroupNorm(1, module.num_features))

    def load_weights(self) -> None:
        """Take the pretrained weights, or else draw random ones. Only a new run does this: a checkpoint has its own."""
        import torchvision

        try:  # torchvision's builders know the old names and versions in their weight files
            source = torchvision.models.get_model(self.name, weights=self.weights).state_dict()
        except (KeyError, OSError, RuntimeError) as error:
            raise InputError(f"cannot get the weights {self.weights!r} of {self.name}: {error}") from error
        state = self.network.state_dict()
        # Pretrained GoogLeNet comes without its auxiliary heads, whose outputs are not used.
        for name in [name for name in state if name in source and not name.startswith(f"{self.head}.")]:
            if source[name].shape != state[name].shape:
                raise InputError(f"the weights {self.weights!r} are for another size of {self.name}: choose others")
            state[name].copy_(source[name])

    def forward(self, images: Tensor) -> Tensor:
        output = self.network(images.expand(-1, 3, -1, -1))
        return output[0] if isinstance(output, tuple) else output


class MetaRegularized(Recorded, nn.Module):
    """Gives a backbone Gaussian weights whose information is penalised, against memorising tasks (Yin et al., 2020).

    Training draws the weights; prediction uses their means.

    Args:
        backbone: The network to regularise.
        strength: The weight of KL(weights ‖ N(0, 1)) in the loss.
        std: The weights' starting standard deviation.
    """

    def __init__(self, backbone: nn.Module, *, strength: float = 1e-7, std: float = 0.01) -> None:
        super().__init__()
        self.backbone, self.strength, self.std = backbone, strength, std
        self.log_stds = nn.ParameterList()

    def forward(self, x: Tensor) -> Tensor:
        if self.training:
            pairs = zip(self.backbone.named_parameters(), self.log_stds, strict=True)
            drawn = {name: mean + log_std.exp() * torch.randn_like(mean) for (name, mean), log_std in pairs}
            return torch.func.functional_call(self.backbone, drawn, (x,))
        features = self.backbone(x)
        if not self.log_stds:  # the first call has just sized the backbone
            self.log_stds.extend(torch.full_like(mean, self.std).log() for mean in self.backbone.parameters())
        return features

    def penalty(self) -> Tensor:
        pairs = zip(self.backbone.parameters(), self.log_stds, strict=True)
        divergences = [(0.5 * (mean**2 + (2 * log_std).exp() - 1) - log_std).sum() for mean, log_std in pairs]
        return self.strength * torch.stack(divergences).sum()
