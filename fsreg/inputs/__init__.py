"""Encoders: what turns the inputs that users hold into the tensors that a model takes."""

from fsreg.inputs.base import Encoder, Vectors, as_finite_tensor
from fsreg.inputs.images import Images

__all__ = ["Encoder", "Images", "Vectors", "as_finite_tensor"]
