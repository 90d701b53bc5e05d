import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Generator, Tensor


@dataclass
class Augmentation:
    """Random changes to training images.

    Attributes:
        shift: The largest shift, as a fraction of the image's side.
        zoom: The largest change of each axis' scale, as a logarithm.
        rotation: The largest rotation, in degrees.
        contrast: The largest change of gain and of gamma, as a logarithm.
        mirror: Whether to flip half of the tasks left to right, which negates a circular target.
        per_image: The part of each change that differs between a task's images. The rest is shared, so that
            the task looks like a new object or person.
    """

    shift: float = 0.0
    zoom: float = 0.0
    rotation: float = 0.0
    contrast: float = 0.0
    mirror: bool = False
    per_image: float = 0.5

    def draw(self, tasks: int, points: int, generator: Generator) -> Tensor:
        """Each image's changes, `(tasks, points, 8)`: two shifts, two zooms, angle, gain, gamma, and the flip's sign."""
        noise = 2 * torch.rand(tasks, points + 1, 8, generator=generator) - 1
        sizes = [*[2 * self.shift] * 2, *[self.zoom] * 2, math.radians(self.rotation), *[self.contrast] * 2, 0]
        changes = noise[:, :1].lerp(noise[:, 1:], self.per_image) * torch.tensor(sizes)
        changes[..., -1] = torch.where((noise[:, :1, -1] < 0) & self.mirror, -1, 1)
        return changes

    def apply(self, images: Tensor, changes: Tensor) -> Tensor:
        """On `(tasks, points, channels, height, width)`; the result is float, still from 0 to 255."""
        pictures = images.flatten(0, 1).float()
        right, down, wide, tall, angle, gain, gamma, flip = changes.to(images.device, non_blocking=True).flatten(0, 1).T
        wide, tall, cos, sin = wide.exp() * flip, tall.exp(), angle.cos(), angle.sin()
        matrix = torch.stack([wide * cos, -wide * sin, right, tall * sin, tall * cos, down], -1).view(-1, 2, 3)
        grid = F.affine_grid(matrix, list(pictures.shape), align_corners=False)
        pictures = F.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
        if self.contrast:
            # 255 gain (x / 255)^gamma, through log and exp, which are far quicker than pow
            pictures.div_(255).clamp_(min=1e-3).log_().mul_(gamma.exp().view(-1, 1, 1, 1))
            pictures.add_(gain.view(-1, 1, 1, 1)).exp_().mul_(255)
        return pictures.unflatten(0, images.shape[:2])
