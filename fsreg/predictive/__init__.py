"""Predictive distributions: what every model returns, and what every metric, plot and file consumes."""

from fsreg.predictive.affine import Affine
from fsreg.predictive.base import PointEstimate, Predictive
from fsreg.predictive.gaussian import Gaussian
from fsreg.predictive.histogram import Histogram
from fsreg.predictive.stepped import Stepped
from fsreg.predictive.warped import Warped

__all__ = ["Affine", "Gaussian", "Histogram", "PointEstimate", "Predictive", "Stepped", "Warped"]
