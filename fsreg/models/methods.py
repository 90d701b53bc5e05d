"""Each method as a LightningModule. Its first base has its options and their documentation."""

from fsreg.inference import methods
from fsreg.models.base import Model
from fsreg.models.variational import VariationalModel


class DKT(methods.DKT, Model): ...


class NGGP(methods.NGGP, DKT): ...


class CircularDKT(methods.CircularDKT, Model): ...


class MAML(methods.MAML, Model): ...


class FeatureTransfer(methods.FeatureTransfer, MAML): ...


class CNP(methods.CNP, Model): ...


class SupportMean(methods.SupportMean, Model): ...


class TDGP(methods.TDGP, VariationalModel): ...


class SparseGP(methods.SparseGP, VariationalModel): ...


class VariationalDKL(methods.VariationalDKL, VariationalModel): ...


class DeepGP(methods.DeepGP, VariationalModel): ...


class NonStationaryGP(methods.NonStationaryGP, VariationalModel): ...
