"""Support adapters: what reads a task's labels before the GP does."""

from fsreg.nn.adapters.base import Adapter, Adapters
from fsreg.nn.adapters.neighbors import NeighborFeatures
from fsreg.nn.adapters.scaling import SupportScaling
from fsreg.nn.adapters.summary import SupportSummary

__all__ = ["Adapter", "Adapters", "NeighborFeatures", "SupportScaling", "SupportSummary"]
