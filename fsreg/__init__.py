"""Few-shot regression with calibrated uncertainty."""

from fsreg.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "checkpoint": ["load"],
        "errors": ["FsregError", "InputError", "TrainingError"],
        "models.baselines": ["CNP", "FeatureTransfer", "MAML", "SupportMean"],
        "models.deep_kernel": ["CircularDKT", "DKT", "NGGP"],
        "models.tdgp": ["TDGP"],
        "models.variational": ["DeepGP", "NonStationaryGP", "SparseGP", "VariationalDKL"],
        "runs.fitting": ["fit"],
    },
)
