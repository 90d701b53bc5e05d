"""Running any backbone on the points of a batch of tasks."""

import math
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.nn.regressor import DataSummary
from fsreg.nn.tabular import TabularNet
from fsreg.pieces import in_pieces


class Features(nn.Module):
    """h = backbone(x), `(tasks, points, width)`.

    Batch norm stays frozen: batch statistics would let one task's result depend on the others in its batch.
    """

    def __init__(self, backbone: nn.Module | None) -> None:
        super().__init__()
        self.backbone = nn.Identity() if backbone is None else backbone

    def build_for(self, data: DataSummary) -> int:
        """`build`, for a backbone that reads the data's own inputs."""
        if isinstance(self.backbone, TabularNet):
            self.width = self.backbone.build(data)
            return self.width
        return self.build(data.shape)

    def initialize(self, sample: Points) -> None:
        if isinstance(self.backbone, TabularNet):
            self.backbone.initialize(sample)

    def relevance(self) -> Tensor | float:
        """How much each input matters, from 0 to 1, where the backbone tells."""
        return self.backbone.relevance() if isinstance(self.backbone, TabularNet) else 1.0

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
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm):
                module.eval()
        return self

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.backbone, TabularNet):
            return in_pieces(self.backbone, x, numbers_each=len(x) * max(x.shape[2], 32), dim=1)
        inputs = x.flatten(0, 1)
        if len(inputs) == 0:
            return x.new_zeros(*x.shape[:2], self.width)
        features = in_pieces(self.backbone, inputs, numbers_each=max(math.prod(x.shape[2:]), 32))
        return features.reshape(*x.shape[:2], self.width)
