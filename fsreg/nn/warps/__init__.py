"""Increasing maps between a target y and the latent z that the GP models."""

from fsreg.nn.warps.base import Warp
from fsreg.nn.warps.box_cox import BoxCoxWarp
from fsreg.nn.warps.ode import ODEWarp
from fsreg.nn.warps.spline import SplineWarp

__all__ = ["BoxCoxWarp", "ODEWarp", "SplineWarp", "Warp"]
