"""Few-shot regression with calibrated uncertainty."""

from fsreg.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "errors": "CautionWarning FsregError InputError TrainingError",
        "inference.loading": "load",
        "models.methods": "DKT NGGP CircularDKT TDGP SparseGP VariationalDKL DeepGP NonStationaryGP "
        "MAML FeatureTransfer CNP SupportMean",
        "runs.api": "fit",
    },
)
