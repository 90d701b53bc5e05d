"""Few-shot regression with calibrated uncertainty."""

from fsreg.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "checkpoint": ["load"],
        "errors": ["FsregError", "InputError", "TrainingError"],
        "models.baselines": ["CNP", "FeatureTransfer", "MAML", "SupportMean"],
        "models.deep_kernel": ["CircularDKT", "DKT", "NGGP"],
        "runs.fitting": ["fit"],
    },
)
