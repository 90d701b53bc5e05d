from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsreg.errors import InputError


@dataclass
class Encoder(ABC):
    """Turns users' inputs into numbers, still in their own units.

    `store` puts its fields into a checkpoint, so they hold only plain data and other encoders.
    """

    @abstractmethod
    def encode(self, inputs: Any) -> Tensor:
        """`(points, ...)`, or `(tasks, points, ...)` for inputs with a leading task dimension."""

    @property
    def names(self) -> list[str] | None:
        """A label for each encoded feature, where they have any."""
        return None


def store(value: Any) -> Any:
    """An encoder, or any of its fields, as plain data."""
    if isinstance(value, list | tuple):
        return [store(item) for item in value]
    if not is_dataclass(value):
        return value
    kind = f"{type(value).__module__.removeprefix('fsreg.')}.{type(value).__name__}"
    return {"kind": kind} | {field.name: store(getattr(value, field.name)) for field in fields(value)}


def restore(stored: Any) -> Any:
    """The inverse of `store`. It makes nothing but dataclasses of `fsreg.inputs` and `fsreg.tables`."""
    if isinstance(stored, list):
        return [restore(item) for item in stored]
    if not (isinstance(stored, dict) and str(stored.get("kind")).startswith(("inputs.", "tables."))):
        return stored
    module, _, name = stored["kind"].rpartition(".")
    made = getattr(import_module(f"fsreg.{module}"), name, None)
    if not (isinstance(made, type) and is_dataclass(made)):
        raise InputError(f"the checkpoint names {stored['kind']}, which is not an encoder")
    return made(**{key: restore(value) for key, value in stored.items() if key != "kind"})


@dataclass
class Vectors(Encoder):
    """Rows of numbers. A data frame's columns are matched by name if it has any of `columns`, else by position."""

    columns: list[str]

    @property
    def names(self) -> list[str]:
        return self.columns

    def encode(self, inputs: Any) -> Tensor:
        if hasattr(inputs, "columns"):
            from fsreg.tables.names import find_column, matching_columns  # only a data frame needs pandas

            if any(matching_columns(inputs, name) for name in self.columns):
                inputs = np.stack([find_column(inputs, name) for name in self.columns], -1)
        x = as_finite_tensor(inputs, "the inputs")
        if x.dim() == 1 and (len(self.columns) == 1 or len(x) == 0):
            x = x.reshape(-1, len(self.columns))
        if x.dim() not in (2, 3) or x.shape[-1] != len(self.columns):
            raise InputError(
                f"the inputs have shape {tuple(x.shape)}, and the model takes (points, {len(self.columns)}) "
                f"or (tasks, points, {len(self.columns)})"
            )
        return x


def as_finite_tensor(values: Any, what: str) -> Tensor:
    """An array, list, data frame or tensor of finite numbers, as a floating-point tensor."""
    try:
        tensor = values if isinstance(values, Tensor) else torch.from_numpy(_floating(np.array(values)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} are not an array of numbers: {error}") from error
    tensor = tensor if tensor.is_floating_point() else tensor.double()
    if not tensor.isfinite().all():
        position = (~tensor.isfinite()).nonzero()[0].tolist()
        raise InputError(f"{what} hold a non-finite value, {tensor[tuple(position)].item()}, at index {position}")
    return tensor


def _floating(array: np.ndarray) -> np.ndarray:
    return array if array.dtype == np.float32 else array.astype(np.float64, copy=False)
