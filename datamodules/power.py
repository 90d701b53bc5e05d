from pathlib import Path
from typing import Any

import torch

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits
from fsreg.datamodules.samplers import Groups
from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.sources.power import read_power
from fsreg.errors import InputError
from fsreg.inputs import Vectors

TRAINING_DAYS, TEST_DAYS, VALIDATION_DAYS = slice(0, 50), slice(50, 100), slice(100, 150)
_TEST_SUPPORTS = {"heldout": 10, "support_5": 5, "support_100": 100}
_TEST_QUERY = 100


class Power(EpisodicData):
    """Household power: a task is one day of `Sub_metering_3` against the minute.

    Args:
        path: The publisher's file or archive, or a folder that holds it. By default it is downloaded.
        download: Whether that is allowed.
        validation_support: Support points in a validation episode.
    """

    def __init__(
        self, path: Path | None = None, *, download: bool = True, validation_support: int = 10, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.download, self.validation_support = path, download, validation_support

    def read(self) -> Splits:
        readings = read_power(self.path, download=self.download)[: VALIDATION_DAYS.stop]
        y = torch.tensor(readings)
        if any(y[days].isnan().all() for days in (TRAINING_DAYS, TEST_DAYS, VALIDATION_DAYS)):
            raise InputError(f"{self.path} has {len(y)} whole days; training and testing take 100, and validation more")
        minutes = torch.arange(y.shape[1]).float()[:, None].expand(len(y), -1, 1)
        train, test, validation = (
            Groups.stacked(minutes[d], y[d]) for d in (TRAINING_DAYS, TEST_DAYS, VALIDATION_DAYS)
        )
        return Splits(
            train=train,
            validation=EvaluationSet(validation, self.validation_tasks, self.validation_support, _TEST_QUERY // 2),
            test={
                name: EvaluationSet(test, self.test_tasks, size, _TEST_QUERY) for name, size in _TEST_SUPPORTS.items()
            },
            encoder=Vectors(["minute of the day"]),
            source=f"household power, from {self.path or 'its publisher'}",
            fingerprint=fingerprint(readings),
            target="Sub_metering_3 (Wh)",
            resolution=1.0,
        )
