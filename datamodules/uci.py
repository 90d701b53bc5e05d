from pathlib import Path
from typing import Any, Literal

import torch

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits
from fsreg.datamodules.single_task import Rows, SingleTaskData
from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.sources.uci import read_uci
from fsreg.errors import InputError
from fsreg.inputs import Vectors

_WHOLE_NUMBER_TARGETS = {"abalone": 1.0, "ailerons": 1e-4, "wine": 1.0}
_TEST_QUERY = 40


class UCI(SingleTaskData):
    """A classical regression table.

    Args:
        table: Which one.
        path: Its file, the publisher's archive, or a folder that holds either. By default it is downloaded.
        download: Whether that is allowed.
        subsets: Whether each task is a random subset of the rows, as in the NGGP paper, and not the whole fold.
    """

    def __init__(
        self,
        table: Literal["abalone", "ailerons", "creep", "housing", "concrete", "energy", "wine"] = "abalone",
        path: Path | None = None,
        *,
        download: bool = True,
        subsets: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table, self.path, self.download, self.subsets = table, path, download, subsets
        if subsets and not (self.validation_fraction and self.query):
            raise InputError("data.subsets needs data.query and data.validation_fraction above 0")

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.table

    def folds(self) -> list[EpisodicData]:
        return [self] if self.subsets else super().folds()

    def read_rows(self) -> Rows:
        import pandas as pd

        frame, target = read_uci(self.table, self.path, download=self.download)
        inputs = pd.get_dummies(frame.drop(columns=target))
        x, y = inputs.to_numpy(float), frame[target].to_numpy(float)
        source = f"{self.table}, from {self.path or 'its publisher'}"
        encoder, resolution = Vectors(list(inputs.columns)), _WHOLE_NUMBER_TARGETS.get(self.table)
        return Rows(torch.tensor(x), torch.tensor(y), encoder, source, fingerprint(x, y), target, resolution)

    def read(self) -> Splits:
        if not self.subsets:
            return super().read()
        train, validation, test = map(self.rows.group, self.divide())
        return self.rows.splits(
            train,
            EvaluationSet(validation, self.validation_tasks, self.support, _TEST_QUERY),
            {"heldout": EvaluationSet(test, self.test_tasks, self.support, _TEST_QUERY)},
        )
