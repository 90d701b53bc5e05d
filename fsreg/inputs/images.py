from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.base import Encoder
from fsreg.pieces import in_pieces

_LUMINANCE = (0.299, 0.587, 0.114)


@dataclass
class Images(Encoder):
    """Pictures, as uint8 `(..., points, channels, height, width)`.

    It takes paths, or uint8 arrays `(points, H, W)` or `(points, H, W, 3)`, with a leading task dimension or not.

    Attributes:
        channels: 1 for grey, 3 for colour.
        size: The height and width that the model sees.
        crop: The left, top, right and bottom of the part that it sees, as fractions of the picture.
    """

    channels: int
    size: Sequence[int]
    crop: Sequence[float] = (0.0, 0.0, 1.0, 1.0)

    def encode(self, inputs: Any) -> Tensor:
        if isinstance(inputs, list) and len({np.shape(item) for item in inputs}) > 1:  # pictures of several sizes
            return torch.cat([self.encode(np.asarray(picture)[None]) for picture in inputs])
        array = inputs.cpu().numpy() if isinstance(inputs, Tensor) else np.atleast_1d(inputs)
        shape = (self.channels, *self.size)
        if len(array) == 0 and array.ndim == 1:
            return torch.empty(0, *shape, dtype=torch.uint8)
        if array.dtype.kind in "OU":
            with ThreadPoolExecutor() as pool:
                return torch.cat(list(pool.map(self._read, array.flat))).reshape(*array.shape, *shape)
        if array.shape[-1] != 3:
            array = array[..., None]
        if array.dtype != np.uint8 or array.ndim not in (4, 5) or _has_other_channels(array):
            raise InputError(
                "images must be paths, or uint8 arrays (points, H, W) or (points, H, W, 3), "
                f"not {array.dtype} of shape {tuple(np.shape(inputs))}"
            )
        pictures = torch.from_numpy(np.require(array, requirements=["C", "W"])).flatten(0, -4)
        return in_pieces(self._fit, pictures, numbers_each=pictures.shape[1:].numel()).reshape(
            *array.shape[:-3], *shape
        )

    def _read(self, path: str | PathLike[str]) -> Tensor:
        try:
            with Image.open(path) as image:
                if image.mode.startswith(("I", "F")):
                    raise ValueError(f"it has more than 8 bits a channel (mode {image.mode}); save it with 8")
                upright = ImageOps.exif_transpose(image).convert("L" if self.channels == 1 else "RGB")
        except (OSError, ValueError, AttributeError, Image.DecompressionBombError) as error:
            raise InputError(f"cannot read the image {path}: {error}") from error
        return self._fit(torch.from_numpy(np.atleast_3d(np.array(upright)))[None])

    def _fit(self, pictures: Tensor) -> Tensor:
        """From `(n, H, W, channels)` to the model's channels, part and size."""
        height, width = pictures.shape[1:3]
        left, top, right, bottom = (
            round(edge * side) for edge, side in zip(self.crop, (width, height) * 2, strict=True)
        )
        pictures = pictures[:, top:bottom, left:right]
        if pictures.shape[-1] > self.channels:
            pictures = (pictures.float() @ torch.tensor(_LUMINANCE)).round().byte()[..., None]
        pictures = pictures.expand(-1, -1, -1, self.channels).permute(0, 3, 1, 2)
        if pictures.shape[2:] == tuple(self.size):
            return pictures
        resized = F.interpolate(pictures.float(), tuple(self.size), mode="bilinear", antialias=True)
        return resized.round().byte()


def _has_other_channels(array: np.ndarray) -> bool:
    """Whether an array that was taken for grey has its channels first, or 1 or 4 of them last."""
    return array.shape[-1] == 1 and array.ndim == 5 and (array.shape[-2] in (1, 4) or array.shape[1] in (1, 3))
