"""The benchmark's pickles, `[images, labels]`, read so that they cannot run code."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from fsreg.datamodules.sources.files import File, find_files, fingerprint, is_single_file, only, plain_name, read_files
from fsreg.datamodules.sources.pose.views import IMAGE_SIZE, Views
from fsreg.errors import InputError


def find_pickles(path: Path) -> tuple[File, File] | None:
    """The training and the test pickle at `path`, or None if it has neither."""
    if is_single_file(path):
        name = plain_name(path.name)
        if not name.endswith(".pkl"):
            return None
        ending = name.partition("_data")[2] or ".pkl"
        train, test = read_files(path, [f"train_data{ending}", f"val_data{ending}"])
        return train, test
    files = find_files(path, r"(train|val)_data.*\.pkl")
    if not files:
        return None
    train, test = (
        only([file for file in files if file.name.startswith(side)], f"{side}_data.pkl", path)
        for side in ("train", "val")
    )
    return train, test


def read_pickles(train_file: File, test_file: File) -> tuple[Views, Views]:
    """Training and test views."""
    train, test = _read_views(train_file), _read_views(test_file)
    if {fingerprint(images) for images in train.images} & {fingerprint(images) for images in test.images}:
        raise InputError(f"{test_file.path} repeats objects of {train_file.path}. Test objects must be unseen ones.")
    return train, test


def _read_views(file: File) -> Views:
    try:
        images, labels = _ArrayUnpickler(io.BytesIO(file.content), encoding="latin1").load()
        images, labels = np.array(images), np.array(labels, dtype=np.float64)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{file.path} is not a whole pickle of [images, labels] ({error}). Get the file again."
        ) from error

    if images.shape[2:] not in [(IMAGE_SIZE, IMAGE_SIZE), (IMAGE_SIZE, IMAGE_SIZE, 1)] or images.dtype != np.uint8:
        raise InputError(
            f"{file.path}: the images must be uint8 of shape (objects, views, {IMAGE_SIZE}, {IMAGE_SIZE}), "
            f"not {images.dtype} of shape {images.shape}."
        )
    if labels.ndim != 3 or labels.shape[:2] != images.shape[:2] or labels.size == 0:
        raise InputError(f"{file.path}: the labels must have shape {(*images.shape[:2], 3)}, not {labels.shape}.")
    turns = labels[..., -1]
    if len(bad := np.argwhere(~((turns >= 0) & (turns <= 1)))):
        item, view = bad[0]
        raise InputError(
            f"{file.path}: object {item}, view {view} has the angle {turns[item, view]}. "
            "Angles must be finite fractions of a turn, from 0 to 1."
        )
    return Views(images.reshape(images.shape[:4]), turns.astype(np.float32) % 1)


# NumPy's own unpickling hooks can build arrays of raw pointers, so these stand in for them and build only numbers.


class _NumberType:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "uif":
            raise pickle.UnpicklingError(f"it holds an array of {self.dtype}, not of numbers")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple) -> None:
        *_, shape, kind, fortran, data = state
        self.values = _from_buffer(data, kind, shape, "F" if fortran else "C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)


def _from_buffer(data: bytes | str, kind: _NumberType, shape: tuple[int, ...], order: Any) -> np.ndarray:
    raw = data.encode("latin1") if isinstance(data, str) else data  # Python 2 wrote bytes as strings
    return np.frombuffer(raw, kind.dtype).reshape(shape, order=order)


_STAND_INS = {
    "numpy.dtype": _NumberType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda kind, data: _from_buffer(data, kind, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _encoding: text.encode("latin1"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known_as = f"{module}.{name}".replace("numpy._core", "numpy.core")  # NumPy 2 renamed the package
        if known_as not in _STAND_INS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only lists, numbers and arrays are loaded")
        return _STAND_INS[known_as]
