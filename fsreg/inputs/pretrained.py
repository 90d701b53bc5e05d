"""A frozen pretrained network, which turns pictures into embeddings."""

import hashlib
import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.cache import digest, is_offline

DEFAULT_ENCODER = "facebook/dinov2-small"
DEPTHS = (1 / 3, 1 / 2, 3 / 4, 1)  # the middle layers keep the pose and size that the last has learned to ignore
GRID = 4
WIDTH = 1024


@dataclass
class PretrainedEncoder:
    """A vision model of `transformers`.

    Attributes:
        source: Its name on the Hugging Face hub, or the absolute path of its folder.
        revision: Its commit on the hub, or a hash of its folder's files.
    """

    source: str
    revision: str

    @classmethod
    def find(cls, source: str) -> Self:
        """The model that `source` stands for today."""
        if (folder := Path(source).expanduser()).is_dir():
            return cls(str(folder.resolve()), _folder_revision(folder))
        from huggingface_hub import hf_hub_download

        with _loading(source):
            return cls(source, Path(hf_hub_download(source, "config.json", local_files_only=is_offline())).parent.name)

    @torch.no_grad()
    def embed(self, pictures: Tensor) -> Tensor:
        """From uint8 `(n, channels, height, width)` to `(n, len(DEPTHS), WIDTH)`, which keeps where things are."""
        network, mean, std = _load(self.source, self.revision)
        any_size = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        options = {"output_hidden_states": True} | ({"interpolate_pos_encoding": True} if any_size else {})
        try:
            states = network(pixel_values=(pictures.expand(-1, 3, -1, -1) / 255 - mean) / std, **options).hidden_states
        except (RuntimeError, ValueError, TypeError) as error:
            raise InputError(
                f"The image encoder {self.source} cannot embed pictures of {pictures.shape[-1]} pixels ({error}). "
                "Set data.size to the size that it was trained on, or choose another data.image_encoder."
            ) from error
        layers = [_pooled(states[round(depth * (len(states) - 1))]) for depth in DEPTHS]
        return torch.stack([_sketch(layer, seed) for seed, layer in enumerate(layers)], 1)


def _pooled(state: Tensor) -> Tensor:
    """A layer's normalised output, blurred down to a grid, so that it changes smoothly as things move."""
    if state.dim() == 3:  # tokens, of which any that are not patches come first
        side = math.isqrt(state.shape[1])
        state = state[:, -(side**2) :].mT.unflatten(2, (side, side))
    state = F.normalize(state - state.mean(1, keepdim=True))
    return F.interpolate(state, (GRID, GRID), mode="bilinear", antialias=True).flatten(1)


def _sketch(features: Tensor, seed: int) -> Tensor:
    """A count sketch: a fixed random projection, which keeps the distances between any pictures."""
    bins, signs = _projection(features.shape[1], seed)
    return features.new_zeros(len(features), WIDTH).index_add_(1, bins, features * signs)


@cache
def _projection(features: int, seed: int) -> tuple[Tensor, Tensor]:
    # A hash, since no library promises the same random numbers in its next release.
    codes = torch.tensor(np.frombuffer(hashlib.shake_128(bytes([seed])).digest(2 * features), "<u2").astype(np.int64))
    return codes // 2 % WIDTH, codes % 2 * 2 - 1


@lru_cache(maxsize=1)
def _load(source: str, revision: str) -> tuple[Any, Tensor, Tensor]:
    """The network, and the mean and deviation of the pixels that it expects."""
    from transformers import AutoImageProcessor, AutoModel

    if (folder := Path(source)).is_absolute() and _folder_revision(folder) != revision:
        raise InputError(f"The image encoder in {source} is missing, or has changed since training. Put it back.")
    options: dict[str, Any] = {"revision": revision, "trust_remote_code": False, "local_files_only": is_offline()}
    with _loading(source), torch.random.fork_rng([]):  # a run is then the same with a cold cache and a warm one
        pixels = AutoImageProcessor.from_pretrained(source, **options)
        network = AutoModel.from_pretrained(source, use_safetensors=True, dtype=torch.float32, **options)
        mean, std = torch.tensor([pixels.image_mean, pixels.image_std], dtype=torch.float32)[..., None, None]
    return getattr(network, "vision_model", network).eval(), mean, std


def _folder_revision(folder: Path) -> str:
    files = sorted([*folder.glob("*config.json"), *folder.glob("*.safetensors")])
    return digest(b"".join(digest(file.read_bytes()) for file in files)).hex()


@contextmanager
def _loading(source: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub, its HTTP client and the weights' reader share no narrower class
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"Cannot load the image encoder {source} ({cause}). Check its name and the network. Or run "
            "`hf download NAME --local-dir FOLDER` where there is a network, and train with --data.image_encoder "
            "FOLDER; to predict with a trained model, copy ~/.cache/huggingface from the machine that trained it."
        ) from error
