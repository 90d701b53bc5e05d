from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Generator, Tensor

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits
from fsreg.datamodules.samplers import Groups
from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.sources.fsmol import PARTS, read_fsmol
from fsreg.datamodules.tasks import Tasks
from fsreg.episodes import Episodes, Points
from fsreg.errors import InputError
from fsreg.inputs.molecules import MoleculeColumn
from fsreg.inputs.table import TableEncoder
from fsreg.inputs.wide import TaskNumbers

TEST_SUPPORTS = {"heldout": 16, "support_32": 32, "support_64": 64, "support_128": 128}
_VALIDATION_SUPPORT, _VALIDATION_QUERY = 32, 100
_SCORES: dict[str, Any] = {"against_support": True, "joint": False}
_FULL_WEIGHT = 200  # rows


class FSMol(EpisodicData):
    """FS-Mol's regression assays, in its own split: a task is one assay's potencies, as 9 − log10(nM).

    The test is that of Chen, Tripp and Hernández-Lobato (2023): R² against the support's mean, on all other molecules.

    Args:
        path: The published archive or its folder, or a folder with three CSV files. By default it is downloaded.
        download: Whether that is allowed.
    """

    def __init__(self, path: Path | None = None, *, download: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.path, self.download = path, download

    def read(self) -> Splits:
        parts, source = read_fsmol(self.path, download=self.download)
        encoder = self.trained_encoder or fit_encoder(parts["train"])
        train, valid, test = (
            (encoder.encode(rows), torch.tensor(rows["y"].to_numpy()), torch.tensor(rows.groupby("task").size().array))
            for rows in map(parts.__getitem__, PARTS)
        )
        scored, sets = Stratified(*test, active=torch.tensor(parts["test"]["active"].to_numpy() == 1)), {}
        for name, support in TEST_SUPPORTS.items():
            if len(assays := (scored.sizes > support).nonzero()[:, 0]):
                episodes = len(assays) * max(1, round(self.test_tasks / len(assays)))
                query = scored.largest - support
                sets[name] = EvaluationSet(scored.select(assays), episodes, support, query, **_SCORES)
        if not sets:
            raise InputError(f"{source} has no test assay of more than {TEST_SUPPORTS['heldout']} molecules")
        validation = (Groups(*valid), self.validation_tasks, _VALIDATION_SUPPORT, _VALIDATION_QUERY)
        return Splits(
            train=BySize(*train).varying(self.min_support),
            validation=EvaluationSet(*validation, **_SCORES),
            test=sets,
            encoder=encoder,
            source=source,
            fingerprint=fingerprint(*(tensor.numpy() for part in (train, valid, test) for tensor in part[1:])),
            task_column="task",
        )

    def batches(self, chosen: EvaluationSet, name: str, rank: int = 0, ranks: int = 1) -> Iterator[Episodes]:
        for episodes in super().batches(chosen, name, rank, ranks):  # assays differ twentyfold in size
            yield replace(episodes, query=episodes.query.columns(slice(int(episodes.query.present.sum(1).max()))))


def fit_encoder(rows: pd.DataFrame) -> TableEncoder:
    tasks = TaskNumbers.fit(rows, "task", pd.factorize(rows["task"])[0])
    column = MoleculeColumn.fit(rows["smiles"], tasks.of(rows), np.asarray(rows["y"]))
    return TableEncoder([column], tasks=tasks)


class BySize(Tasks):
    """Draws large tasks more often. Most training assays are far smaller than any that is tested."""

    def pick(self, tasks: int, generator: Generator, first: int | None) -> Tensor:
        return torch.multinomial(self.sizes.clamp(max=_FULL_WEIGHT).double(), tasks, True, generator=generator)


class Stratified(Groups):
    """The support has its assay's share of `active` molecules, and all other molecules are the query."""

    def __init__(self, x: Tensor, y: Tensor, sizes: Tensor, *, active: Tensor) -> None:
        super().__init__(x, y, sizes)
        self.active = active

    def draw(self, tasks: int, support: int, query: int, generator: Generator, first: int | None = None) -> Episodes:
        group, orders = self.pick(tasks, generator, first), []
        for start, size in zip(self.starts[group].tolist(), self.sizes[group].tolist(), strict=True):
            rows = start + torch.randperm(size, generator=generator)
            active = self.active[rows]
            wanted = round(support * int(active.sum()) / size)
            chosen = torch.where(active, active.cumsum(0) <= wanted, (~active).cumsum(0) <= support - wanted)
            orders.append(torch.cat([rows[chosen], rows[~chosen]]))
        rows = torch.nn.utils.rnn.pad_sequence(orders, batch_first=True, padding_value=-1)[:, : support + query]
        known, asked = rows.tensor_split([support], 1)
        return Episodes(
            Points(self.x, self.y).take(known), Points(self.x, self.y).take(asked, asked >= 0), self.ids[group]
        )
