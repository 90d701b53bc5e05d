"""Running any backbone on the points of a batch of tasks."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.nn.backbones import MLP

_INPUTS_AT_ONCE = 2**19  # numbers in one call of the backbone on a CPU: its activations then stay in the cache


class Features(nn.Module):
    """h = backbone(x), `(tasks, points, width)`.

    Batch norm stays frozen: batch statistics would let one task's result depend on the others in its batch.
    """

    def __init__(self, backbone: nn.Module | None) -> None:
        super().__init__()
        self.backbone = nn.Identity() if backbone is None else backbone

    def build(self, shape: Sequence[int]) -> int:
        """Size the backbone for inputs of `shape`, and return the width of its features."""
        try:
            with torch.no_grad():
                self.width = self.eval().backbone(torch.zeros(2, *shape))[0].numel()
        except (RuntimeError, ValueError, AssertionError) as error:
            name = type(self.backbone).__name__
            raise InputError(f"the backbone {name} cannot take inputs of shape {tuple(shape)}: {error}") from error
        for module in self.backbone.modules():
            if isinstance(module, nn.Conv2d):
                # Images of one channel have no layout of their own, so the weights' decides it.
                weight = torch.empty_like(module.weight, memory_format=torch.channels_last)
                module.weight.data = weight.copy_(module.weight.data)
        self.train()
        return self.width

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        inputs = x.flatten(0, 1)
        if len(inputs) == 0:
            return x.new_zeros(*x.shape[:2], self.width)
        at_once = max(1, _INPUTS_AT_ONCE // max(math.prod(x.shape[2:]), 32))
        if len(inputs) <= at_once or (self.training and x.is_cuda):
            features = self.backbone(inputs)
        else:
            features = torch.cat(
                [self.backbone(piece) for piece in inputs.split(at_once if x.is_cpu else 64 * at_once)]
            )
        return features.reshape(*x.shape[:2], self.width)


class SupportSummary(nn.Module):
    """Features that adapt to the task: a network of each point's features and an average over the labelled support."""

    def __init__(self, features: int, width: int, hidden: int = 64) -> None:
        super().__init__()
        self.encoder = MLP(widths=(hidden, hidden), features=hidden, activation="silu")
        self.decoder = MLP(widths=(hidden,), features=width, activation="silu")
        self.encoder(torch.zeros(1, features + 1))
        self.decoder(torch.zeros(1, features + hidden + 1))

    def summarize(self, features: Tensor, support: Points) -> Tensor:
        """`(tasks, hidden + 1)`. The last entry tells the decoder how much evidence the average holds."""
        pairs = torch.cat([features.float(), support.y[..., None].float()], -1)
        encoded = self.encoder(pairs.flatten(0, 1)).unflatten(0, pairs.shape[:2])
        evidence = (1 + support.present.sum(-1, keepdim=True)).rsqrt()
        return torch.cat([support.average(encoded.movedim(-1, 0)).T, evidence], -1)

    def forward(self, features: Tensor, summary: Tensor) -> Tensor:
        pairs = torch.cat([features.float(), summary[:, None].expand(-1, features.shape[1], -1)], -1)
        return self.decoder(pairs.flatten(0, 1)).unflatten(0, pairs.shape[:2])
