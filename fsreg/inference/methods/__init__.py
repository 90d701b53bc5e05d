"""Each method's options, and the regressor that they make. `fsreg.models` makes these classes trainable."""

from fsreg.inference.methods.baselines import CNP, MAML, FeatureTransfer, SupportMean
from fsreg.inference.methods.deep_kernel import DKT, NGGP, CircularDKT
from fsreg.inference.methods.tdgp import TDGP
from fsreg.inference.methods.variational import DeepGP, NonStationaryGP, SparseGP, VariationalDKL

__all__ = ["CNP", "DKT", "MAML", "NGGP", "TDGP", "CircularDKT", "FeatureTransfer", "SupportMean"]
__all__ += ["DeepGP", "NonStationaryGP", "SparseGP", "VariationalDKL"]
