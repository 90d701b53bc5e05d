from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.nn.blocks import Block


@dataclass
class Encoder(ABC):
    """Turns users' inputs into numbers, still in their own units.

    `store` puts its fields into a checkpoint, so they hold only plain data, tensors and other encoders.
    """

    @abstractmethod
    def encode(self, inputs: Any) -> Tensor:
        """`(points, ...)`, or `(tasks, points, ...)` for inputs with a leading task dimension."""

    @property
    def names(self) -> list[str] | None:
        """A label for each encoded feature, where they have any."""
        return None

    @property
    def blocks(self) -> list[Block]:
        """The wide groups of features that follow those with `names`."""
        return []

    def matches(self, other: "Encoder") -> bool:
        """Whether a model that was trained behind this encoder can take what `other` has encoded."""
        return are_equal(self, other)


def store(value: Any) -> Any:
    """An encoder, or any of its fields, as plain data."""
    if isinstance(value, list | tuple):
        return [store(item) for item in value]
    if not is_dataclass(value):
        return value
    kind = f"{type(value).__module__.removeprefix('fsreg.')}.{type(value).__name__}"
    return {"kind": kind} | {field.name: store(getattr(value, field.name)) for field in fields(value)}


def are_equal(first: Any, second: Any) -> bool:
    """Whether two encoders, or two of their fields, would be stored alike."""
    first, second = store(first), store(second)
    if isinstance(first, dict) and isinstance(second, dict):
        return are_equal([*first.items()], [*second.items()])
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(are_equal, first, second))
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return type(first) is type(second) and torch.equal(first.cpu(), second.cpu())
    return first == second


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
    """Rows of numbers. Labelled columns are matched by name if any is among `columns`, else by position.

    Attributes:
        named: Whether the user chose the names, so that columns with other names are refused.
    """

    columns: list[str]
    named: bool = False

    @property
    def names(self) -> list[str]:
        return self.columns

    def encode(self, inputs: Any) -> Tensor:
        if is_labelled(inputs):
            from fsreg.tables.frames import as_frame  # only labelled values need pandas
            from fsreg.tables.names import find_column, matching_columns

            inputs = as_frame(inputs, self.columns)
            has_names = inputs.shape[1] > 1 and any(isinstance(name, str) for name in inputs.columns)
            if (self.named and has_names) or any(matching_columns(inputs, name) for name in self.columns):
                columns = [as_tensor(find_column(inputs, name), f"the inputs {name!r}") for name in self.columns]
                inputs = torch.stack(columns, -1)
        x = as_finite_tensor(inputs, "the inputs")
        if x.dim() == 1 and (len(self.columns) == 1 or len(x) == 0):
            x = x.reshape(-1, len(self.columns))
        if x.dim() not in (2, 3) or x.shape[-1] != len(self.columns):
            raise InputError(
                f"the inputs have shape {tuple(x.shape)}, and the model takes (points, {len(self.columns)}) "
                f"or (tasks, points, {len(self.columns)})"
            )
        return x


def is_labelled(values: Any) -> bool:
    """Whether values have names or an index that `fsreg.tables.frames.as_frame` keeps, unlike a bare array."""
    if isinstance(values, list | tuple):
        return bool(values) and isinstance(values[0], Mapping)
    fields = getattr(getattr(values, "dtype", None), "names", None)
    return isinstance(values, Mapping) or bool(fields) or hasattr(values, "iloc") or hasattr(values, "columns")


def as_tensor(values: Any, what: str) -> Tensor:
    """Numbers as a floating-point tensor, NaN where they are masked. Dates and durations are refused."""
    if isinstance(values, Tensor):
        return values if values.is_floating_point() else values.double()
    try:
        nested = isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values))
        array = np.ma.stack(values) if nested else np.asanyarray(values)
        timed = array.dtype == object and any(isinstance(cell, np.datetime64 | np.timedelta64) for cell in array.flat)
        if timed or array.dtype.kind in "mMc":
            raise TypeError("dates and durations need a model of a table, and complex numbers suit none")
        floats = array.astype(np.float32 if array.dtype == np.float32 else np.float64)
        return torch.from_numpy(np.asarray(np.ma.filled(floats, np.nan)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} are not an array of numbers: {error}") from error


def as_finite_tensor(values: Any, what: str) -> Tensor:
    """An array, list, data frame or tensor of finite numbers, as a floating-point tensor."""
    tensor = as_tensor(values, what)
    if not tensor.isfinite().all():
        position = (~tensor.isfinite()).nonzero()[0].tolist()
        found = "masked" if isinstance(values, np.ma.MaskedArray) else "non-finite"
        raise InputError(f"{what} hold a {found} value, {tensor[tuple(position)].item()}, at index {position}")
    return tensor
