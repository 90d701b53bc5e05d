"""Windows of a time series: NASDAQ and EEG."""

from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits
from fsreg.datamodules.samplers import Windows
from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.sources.series import read_eeg, read_nasdaq
from fsreg.inputs import Vectors

_TRAINING_END, _VALIDATION_END = 0.6, 0.7
_TEST_POINTS = 5


class SeriesData(EpisodicData):
    """The first 60% of one series trains, the next 10% validates and the last 30% tests. Another is out of range.

    Scores are in units of each series' whole range, as in the NGGP paper. The model never sees that range.

    Args:
        path: The publisher's file or archive, or a folder that holds it. By default it is downloaded.
        download: Whether that is allowed.
    """

    target: str

    def __init__(self, path: Path | None = None, *, download: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.path, self.download = path, download

    @abstractmethod
    def read_series(self) -> list[np.ndarray]:
        """The series to learn from, and the one that is out of range."""

    def read(self) -> Splits:
        main, other = self.read_series()
        train, validation, test = np.split(main, [int(_TRAINING_END * len(main)), int(_VALIDATION_END * len(main))])

        def evaluation(part: np.ndarray, whole: np.ndarray, tasks: int) -> EvaluationSet:
            windows, unit = Windows(torch.tensor(part), 2 * _TEST_POINTS), float(np.nanmax(whole) - np.nanmin(whole))
            return EvaluationSet(windows, tasks, _TEST_POINTS, _TEST_POINTS, unit or 1.0)

        return Splits(
            train=Windows(torch.tensor(train), self.support + self.query),
            validation=evaluation(validation, main, self.validation_tasks),
            test={
                "heldout": evaluation(test, main, self.test_tasks),
                "out_of_range": evaluation(other, other, self.test_tasks),
            },
            encoder=Vectors(["position in the window"]),
            source=f"{self.name}, {len(main):,} readings from {self.path or 'its publisher'}",
            fingerprint=fingerprint(main, other),
            target=self.target,
        )


class Nasdaq(SeriesData):
    """The NASDAQ-100 index by the minute; Yahoo's share price is out of range."""

    target = "price"

    def read_series(self) -> list[np.ndarray]:
        return read_nasdaq(self.path, ["NDX", "YHOO"], download=self.download)


class EEG(SeriesData):
    """Electrode AF4 of recording A001SB1_1; recording A003SB1_1 is out of range."""

    target = "AF4"

    def read_series(self) -> list[np.ndarray]:
        return read_eeg(self.path, ["A001SB1_1", "A003SB1_1"], "AF4", download=self.download)
