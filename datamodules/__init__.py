"""Data modules: each reads one kind of data and cuts it into episodes."""

from fsreg.lazy import lazy_exports

__getattr__, __all__ = lazy_exports(
    __name__,
    {
        "arrays": "Arrays",
        "base": "EpisodicData",
        "fsmol": "FSMol",
        "gebco": "GEBCO GEBCOTiles",
        "images": "ImageTable",
        "pose": "Pose",
        "power": "Power",
        "qmul": "QMUL",
        "series": "EEG Nasdaq",
        "sines": "BimodalSines MixedSines Sines",
        "synthetic": "Synthetic",
        "table": "Table",
        "uci": "UCI",
    },
)
