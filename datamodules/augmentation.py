import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from fsreg.episodes import Points
from fsreg.errors import InputError


@dataclass
class Augmentation:
    """Random changes to training images.

    Attributes:
        shift: The largest shift, as a fraction of the image's side.
        zoom: The largest change of each axis' scale, as a logarithm.
        rotation: The largest rotation, in degrees.
        contrast: The largest change of gain and of gamma, as a logarithm.
        erase: The side of a square of random shade and centre on each image, as a fraction of the image's side.
        mirror: Whether to flip half of the tasks left to right, which negates a circular target.
        turn: The share of tasks whose circular target gets a random offset. Only the support then tells where
            zero is, so the model cannot memorise it.
        per_image: The part of each change that differs between a task's images. The rest is shared, so that
            the task looks like a new object or person.
    """

    shift: float = 0.0
    zoom: float = 0.0
    rotation: float = 0.0
    contrast: float = 0.0
    mirror: bool = False
    turn: float = 0.0
    per_image: float = 0.5
    erase: float | None = None

    def __post_init__(self) -> None:
        most = {"shift": 1, "zoom": 5, "rotation": 360, "contrast": 5, "turn": 1, "per_image": 1, "erase": 1}
        for name, limit in most.items():
            if not 0 <= (value := getattr(self, name) or 0) <= limit:
                raise InputError(f"data.augmentation.{name} must be from 0 to {limit}, not {value}")

    def __call__(
        self, points: Points, period: float | None, generator: Generator, *, tasks: int, share: slice
    ) -> Points:
        """Change `points`, which are the `share` of a step's `tasks`. Images come out as floats from 0 to 255."""
        noise = 2 * torch.rand(tasks, points.size + 1, 10, generator=generator)[share] - 1
        noise = noise.to(points.x.device, non_blocking=True)
        shared = noise[:, :1]
        flip = torch.where((shared[..., 0] < 0) & self.mirror, -1, 1)
        if self.per_image:
            x = self._change_images(points.x, flip, shared[..., 3:].lerp(noise[:, 1:, 3:], self.per_image))
        else:  # a task's images are then channels of one picture, which is far quicker
            x = self._change_images(points.x.flatten(1, 2)[:, None], flip, shared[..., 3:]).view(points.x.shape)
        if self.erase:
            squares = torch.rand(tasks, points.size, 3, generator=generator)[share]
            x = _cover(x, squares.to(x.device, non_blocking=True), self.erase)
        if period is None:
            return replace(points, x=x)
        offset = period * shared[..., 1] * (shared[..., 2].abs() < self.turn)
        return replace(points, x=x, y=(flip * points.y + offset) % period)

    def _change_images(self, images: Tensor, flip: Tensor, noise: Tensor) -> Tensor:
        right, down, wide, tall, angle, gain, gamma = noise.unbind(-1)
        wide, tall = (self.zoom * wide).exp() * flip, (self.zoom * tall).exp()
        angle = math.radians(self.rotation) * angle
        rows = [wide * angle.cos(), -wide * angle.sin(), 2 * self.shift * right]
        rows += [tall * angle.sin(), tall * angle.cos(), 2 * self.shift * down]
        pictures = images.flatten(0, 1).float()
        grid = F.affine_grid(torch.stack(rows, -1).view(-1, 2, 3), list(pictures.shape), align_corners=False)
        pictures = F.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
        if self.contrast:
            # 255 gain (x / 255)^gamma, through log and exp, which are far quicker than pow
            pictures.div_(255).clamp_(min=1e-3).log_().mul_((self.contrast * gamma).exp().reshape(-1, 1, 1, 1))
            pictures.add_(self.contrast * gain.reshape(-1, 1, 1, 1)).exp_().mul_(255)
        return pictures.unflatten(0, images.shape[:2])


def _cover(images: Tensor, squares: Tensor, side: float) -> Tensor:
    """Paint a square on each image. `squares` holds its row, column and shade, each from 0 to 1."""
    row, column, shade = squares[..., None, None, None].unbind(2)
    rows, columns = (torch.linspace(0, 1, size, device=images.device) for size in images.shape[-2:])
    return torch.where(
        ((rows[:, None] - row).abs() < side / 2) & ((columns - column).abs() < side / 2), 255 * shade, images
    )
