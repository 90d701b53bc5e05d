"""Predictive distributions: what every model returns, and what every metric, plot and file consumes."""

from fsreg.distributions.affine import Affine, unwrap
from fsreg.distributions.base import PointEstimate, Predictive
from fsreg.distributions.bounded import Bounded
from fsreg.distributions.gaussian import Gaussian
from fsreg.distributions.histogram import Histogram
from fsreg.distributions.stepped import Stepped
from fsreg.distributions.warped import Warped

__all__ = ["Affine", "Bounded", "Gaussian", "Histogram", "PointEstimate", "Predictive", "Stepped", "Warped", "unwrap"]
