"""Convolving only once the background that a fixed camera's images have in common."""

from collections.abc import Callable

import torch
from torch import Tensor


def share_background(layers: Callable[[Tensor], Tensor], images: Tensor, *, stride: int) -> Tensor:
    """`layers(images)`, from the first image and the box in which the others differ from it.

    Each output cell of `layers` must depend only on its own `stride` pixels a side, and on those of the cells just
    above it and to its left.
    """
    if not images.is_cpu or images.requires_grad or any(side % stride for side in images.shape[-2:]):
        return layers(images)  # on a GPU, finding the box would make the host wait
    differs = (images.amax(0) != images.amin(0)).any(0)
    if not differs.any():
        return layers(images)
    rows, columns = (_affected_cells(differs.any(axis), stride) for axis in (1, 0))
    # The box gets a margin of one cell, which its own zero padding spoils.
    top, left = max(rows.start - 1, 0), max(columns.start - 1, 0)
    box = images[..., stride * top : stride * rows.stop, stride * left : stride * columns.stop]
    if box.numel() > 0.8 * images.numel():
        return layers(images)
    outputs = layers(images[:1]).expand(len(images), -1, -1, -1).clone(memory_format=torch.channels_last)
    outputs[..., rows, columns] = layers(box)[..., rows.start - top :, columns.start - left :]
    return outputs


def _affected_cells(differs: Tensor, stride: int) -> slice:
    pixels = differs.nonzero()[:, 0].tolist()
    return slice(pixels[0] // stride, min(pixels[-1] // stride + 2, len(differs) // stride))
