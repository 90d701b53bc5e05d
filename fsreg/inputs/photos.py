from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.cache import as_rows, cached, digest
from fsreg.inputs.image_column import ImageColumn
from fsreg.inputs.images import Images
from fsreg.inputs.pretrained import DEPTHS, GRID, WIDTH, PretrainedEncoder
from fsreg.inputs.ridge import MAX_ROWS, CrossFittedRidge
from fsreg.inputs.wide import WideColumn
from fsreg.nn.blocks import Block
from fsreg.tables.formats import ParseOptions

MAX_SIZE = 1024
_BLOCK_WIDTH = 256
_PIXELS_AT_ONCE = 400_000
_ROWS_AT_ONCE = 4096


@dataclass
class PhotoColumn(WideColumn):
    """A column of image paths, seen through a frozen pretrained encoder.

    A photo gives its embedding, an estimate of the target from the other tasks' photos, and how unlike those it is.

    Attributes:
        center: The training embeddings' mean.
        scale: For each layer, the factor that gives all layers an equal share of a total variance of 1.
        by_task: Whether the estimate leaves out a row's task, or else just its photo.
    """

    images: Images
    encoder: PretrainedEncoder
    center: Tensor
    scale: Tensor
    ridge: CrossFittedRidge
    by_task: bool

    @classmethod
    def fit(cls, cells: pd.Series, tasks: Tensor | None, y: np.ndarray, images: Images, encoder: str) -> Self:
        """From the training rows' cells, tasks and targets, and the encoder's name or folder."""
        if max(images.size) > MAX_SIZE:
            raise InputError(f"a pretrained encoder takes pictures of at most {MAX_SIZE} pixels: lower data.size")
        images.fit_range(ImageColumn.paths(cells))
        chosen = np.linspace(0, len(cells) - 1, min(len(cells), MAX_ROWS)).round().astype(int)
        network = PretrainedEncoder.find(encoder)
        keys, raw = _embed_files(network, images, ImageColumn.paths(cells.iloc[chosen]))
        variance, center = torch.var_mean(raw, 0, correction=0)
        scale = (len(DEPTHS) * variance.sum(-1, keepdim=True)).clamp(min=1e-12).rsqrt()
        by_task = tasks is not None and len(tasks[chosen].unique()) > 1
        groups = tasks[chosen] if tasks is not None and by_task else keys
        ridge = CrossFittedRidge.fit(((raw - center) * scale).flatten(1), groups, y[chosen], are_tasks=by_task)
        return cls(str(cells.name), images, network, center, scale, ridge, by_task)

    @property
    def features(self) -> list[str]:
        return [f"{self.name}: estimate"]

    @property
    def blocks(self) -> list[Block]:
        return [Block(kind="embedding", width=_BLOCK_WIDTH, bins=0), Block(kind="novelty", width=1, bins=0)]

    def describe(self) -> str:
        encoder = f"{self.encoder.source} (revision {self.encoder.revision[:7]})"
        return f"photos, seen at {self.images.size[0]} pixels by the frozen {encoder}"

    def encode(self, cells: pd.Series, options: ParseOptions, tasks: Tensor | None = None) -> Tensor:
        paths, parts = ImageColumn.paths(cells), []
        for first in range(0, max(len(paths), 1), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            keys, raw = _embed_files(self.encoder, self.images, paths[rows])
            parts.append(self._features(raw, keys if not self.by_task else None if tasks is None else tasks[rows]))
        return torch.cat(parts)

    def encode_pictures(self, inputs: Any) -> Tensor:
        """`encode`, for anything that `Images` takes."""
        pictures = self.images.encode(inputs)
        flat = pictures.flatten(0, -4)
        keys = [digest(picture.numpy().tobytes()) for picture in flat]
        features = self._features(_embed(self.encoder, self.images, keys, flat.__getitem__), None)
        return features.unflatten(0, pictures.shape[:-3])

    def unfamiliar(self, below: Tensor, above: Tensor) -> Tensor:
        return above[:, -1]

    def _features(self, raw: Tensor, groups: Tensor | None) -> Tensor:
        embeddings = ((raw - self.center) * self.scale).flatten(1)
        block = embeddings.unflatten(1, (-1, _BLOCK_WIDTH)).sum(1)  # a count sketch folds into a narrower one
        estimate, novelty = self.ridge.estimate(embeddings, groups).float().chunk(2, 1)
        return torch.cat([estimate, block, novelty], 1)


def photo_identities(cells: pd.Series) -> np.ndarray:
    """A whole number for each cell, which copies of its file share."""
    return _numbers(_file_hashes(ImageColumn.paths(cells))).numpy()


def _numbers(hashes: list[bytes]) -> Tensor:
    return torch.tensor([int.from_bytes(one[:7]) for one in hashes], dtype=torch.long)


def _file_hashes(paths: Sequence[Path]) -> list[bytes]:
    try:
        return [digest(path.read_bytes()) for path in paths]
    except OSError as error:
        raise InputError(f"cannot read an image: {error}") from error


def _embed_files(encoder: PretrainedEncoder, images: Images, paths: Sequence[Path]) -> tuple[Tensor, Tensor]:
    """Each file's identity and embedding."""
    hashes = _file_hashes(paths)
    return _numbers(hashes), _embed(encoder, images, hashes, lambda rows: images.encode([paths[row] for row in rows]))


def _embed(
    encoder: PretrainedEncoder, images: Images, keys: list[bytes], read: Callable[[list[int]], Tensor]
) -> Tensor:
    """The embeddings of the pictures with these hashes. `read` is asked only for those that are not in the cache."""

    def compute(rows: list[int]) -> Iterator[bytes]:
        at_once = max(1, _PIXELS_AT_ONCE // (images.size[0] * images.size[1]))
        for first in range(0, len(rows), at_once):
            yield from (row.tobytes() for row in encoder.embed(read(rows[first : first + at_once])).half().numpy())

    values = cached("photos", (encoder.revision, images, DEPTHS, GRID, WIDTH), keys, compute)
    return torch.from_numpy(as_rows(values, np.dtype((np.float16, (len(DEPTHS), WIDTH))))).float()
