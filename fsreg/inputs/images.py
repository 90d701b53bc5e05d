from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.base import Encoder
from fsreg.pieces import in_pieces

_LUMINANCE = (0.299, 0.587, 0.114)
_LARGE_PIXELS = 4_000_000


@dataclass
class Images(Encoder):
    """Pictures, as uint8 `(..., points, channels, height, width)`.

    It takes paths, Pillow images, or uint8 arrays `(points, H, W)` or `(points, H, W, 3)`. Paths and arrays may have a
    leading task dimension.

    Attributes:
        channels: 1 for grey, 3 for colour.
        size: The height and width that the model sees.
        crop: The left, top, right and bottom of the part that it sees, as fractions of the picture.
        background: The grey behind transparent pixels, on which both black and white show. None ignores transparency.
        value_range: The values that become black and white in pictures of more than 8 bits. By default 0 and 65,535,
            or 0 and 1 for floats.
    """

    channels: int
    size: Sequence[int]
    crop: Sequence[float] = (0.0, 0.0, 1.0, 1.0)
    background: int | None = 128
    value_range: Sequence[float] | None = None

    def matches(self, other: Encoder) -> bool:
        """A benchmark's pictures are opaque, so the background is no part of them."""
        return isinstance(other, Images) and super().matches(replace(other, background=self.background))

    def fit_range(self, paths: Iterable[Path]) -> None:
        """Spread the values of these pictures over all greys, if all have more than 8 bits."""
        extremes: list[Any] = []
        for path in paths:
            with _opened(path) as image:
                if not _is_deep(image):
                    return
                extremes += image.convert("F").getextrema()
        if extremes and np.ptp(extremes) > 0:
            self.value_range = [min(extremes), max(extremes)]

    def encode(self, inputs: Any) -> Tensor:
        inputs = [inputs] if isinstance(inputs, Image.Image) else inputs
        if isinstance(inputs, list | tuple) and inputs and all(isinstance(item, Image.Image) for item in inputs):
            return torch.cat([self._fit(self._pixels(image)) for image in inputs])
        if isinstance(inputs, list) and len({np.shape(item) for item in inputs}) > 1:  # pictures of several sizes
            return torch.cat([self.encode(np.asarray(picture)[None]) for picture in inputs])
        array = inputs.cpu().numpy() if isinstance(inputs, Tensor) else np.atleast_1d(inputs)
        shape = (self.channels, *self.size)
        if len(array) == 0 and array.ndim == 1:
            return torch.empty(0, *shape, dtype=torch.uint8)
        if array.dtype.kind in "OU":
            # Large pictures are read one by one, and in this thread, since each thread keeps the memory that it used.
            with ThreadPoolExecutor(8) as pool:
                small = list(pool.map(self._read_if_small, array.flat))
            read = [self._read(path) if one is None else one for path, one in zip(array.flat, small, strict=True)]
            return torch.cat(read).reshape(*array.shape, *shape)
        if array.shape[-1] != 3:
            array = array[..., None]
        if array.dtype != np.uint8 or array.ndim not in (4, 5) or _has_other_channels(array):
            raise InputError(
                "images must be paths, or uint8 arrays (points, H, W) or (points, H, W, 3), "
                f"not {array.dtype} of shape {tuple(np.shape(inputs))}"
            )
        self._require_8_bits()
        pictures = torch.from_numpy(np.require(array, requirements=["C", "W"])).flatten(0, -4)
        return in_pieces(self._fit, pictures, numbers_each=pictures.shape[1:].numel()).reshape(
            *array.shape[:-3], *shape
        )

    def _read_if_small(self, path: str | PathLike[str]) -> Tensor | None:
        with _opened(path) as image:
            return None if _is_large(image) else self._fit(self._pixels(image))

    def _read(self, path: str | PathLike[str]) -> Tensor:
        with _opened(path) as image:
            image.draft(None, (self._ample_side,) * 2)  # a JPEG is then decoded at a fraction of its size
            return self._fit(self._pixels(image))

    @property
    def _ample_side(self) -> int:
        """The side to which a large picture can be shrunk at once, with no effect on what the model sees."""
        left, top, right, bottom = self.crop
        return round(8 * max(*self.size, 64) / min(right - left, bottom - top))

    def _require_8_bits(self) -> None:
        if self.value_range:
            raise InputError("the model was trained on pictures of more than 8 bits a channel, and this has 8")

    def _pixels(self, image: Image.Image) -> Tensor:
        """The upright picture in 8 bits and without transparency, `(1, H, W, channels)`."""
        mode, orientation = "L" if self.channels == 1 else "RGB", image.getexif().get(ExifTags.Base.Orientation, 1)
        if _is_deep(image):
            low, high = self.value_range or (0, 1 if image.mode == "F" else 65_535)
            image = image.convert("F").point(lambda value: (value - low) * (255 / (high - low)) + 0.5)
        else:
            self._require_8_bits()
        clear = self.background is not None and image.has_transparency_data and image.mode != "F"
        image = image.convert("RGBA" if clear else mode)
        if _is_large(image):
            image = image.reduce(max(1, min(image.size) // self._ample_side))
        if self.background is not None and clear:
            image = Image.alpha_composite(Image.new("RGBA", image.size, (self.background,) * 3), image).convert(mode)
        image.getexif()[ExifTags.Base.Orientation] = orientation
        return torch.from_numpy(np.atleast_3d(np.array(ImageOps.exif_transpose(image))))[None]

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


@contextmanager
def _opened(path: str | PathLike[str]) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, ValueError, AttributeError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the image {path}: {error}") from error


def _is_large(image: Image.Image) -> bool:
    return image.width * image.height > _LARGE_PIXELS


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _has_other_channels(array: np.ndarray) -> bool:
    """Whether an array that was taken for grey has its channels first, or 1 or 4 of them last."""
    return array.shape[-1] == 1 and array.ndim == 5 and (array.shape[-2] in (1, 4) or array.shape[1] in (1, 3))
