"""One table as a single regression problem."""

import copy
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits, seeded
from fsreg.datamodules.samplers import Fixed, Groups, Sampler
from fsreg.episodes import Points
from fsreg.errors import InputError
from fsreg.inputs import Encoder


@dataclass
class Rows:
    """Encoded inputs `(rows, ...)` and targets `(rows,)`. The other fields are those of `Splits`."""

    x: Tensor
    y: Tensor
    encoder: Encoder
    source: str
    fingerprint: str
    target: str = "y"
    resolution: float | None = None

    def take(self, index: Tensor) -> Points:
        return Points(self.x[index][None], self.y[index][None])

    def group(self, index: Tensor) -> Groups:
        return Groups(self.x[index], self.y[index], [len(index)])

    def splits(
        self, train: Sampler, validation: EvaluationSet, test: dict[str, EvaluationSet], known: Points | None = None
    ) -> Splits:
        details = {name: value for name, value in vars(self).items() if name not in ("x", "y")}
        return Splits(train, validation, test, known=known, **details)

    def single_task(self, train: Tensor, validation: Tensor, test: Tensor) -> Splits:
        """Single-task regression on these row numbers: one episode, whose support is the training fold."""
        known = self.take(torch.cat([train, validation]))
        return self.splits(
            self.group(train),
            EvaluationSet(
                Fixed(self.take(train), self.take(validation)), 1, len(train), len(validation), standardized=True
            ),
            {"heldout": EvaluationSet(Fixed(known, self.take(test)), 1, known.size, len(test), standardized=True)},
            known,
        )


class SingleTaskData(EpisodicData):
    """Cross-validation on one table. Each fold is a run of its own.

    Args:
        folds: Parts into which the rows are divided.
        fold: Which of them, from 0, is the test set. By default each in turn.
        validation_fraction: The part of the training fold on which checkpoints are chosen. With none, the
            training objective chooses them.
        support: Training rows in a step. By default, all of them.
        query: Further rows in a step, for the predictive objective.
        tasks_per_step: Such subsets in a step, over all devices.
    """

    has_random_split = True

    def __init__(
        self,
        *,
        folds: int = 5,
        fold: int | None = None,
        validation_fraction: float = 0.0,
        support: int | None = None,
        query: int = 0,
        tasks_per_step: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            support=2**40 if support is None else support, query=query, tasks_per_step=tasks_per_step, **kwargs
        )
        if folds < 2 or not 0 <= (fold or 0) < folds or not 0 <= validation_fraction < 1:
            raise InputError(
                "data.folds must be at least 2, data.fold below it, and data.validation_fraction in [0, 1)"
            )
        self.fold_count, self.fold, self.validation_fraction = folds, fold, validation_fraction

    @abstractmethod
    def read_rows(self) -> Rows: ...

    @cached_property
    def rows(self) -> Rows:
        return self.read_rows()

    def folds(self) -> list[EpisodicData]:
        if self.fold is not None:
            return [self]
        children: list[EpisodicData] = []
        for fold in range(self.fold_count):
            child = copy.copy(self)
            vars(child).update(rows=self.rows, fold=fold)
            child.forget()
            children.append(child)
        return children

    def shuffled(self) -> Tensor:
        """The row numbers, in the order in which they are cut into folds."""
        return torch.randperm(len(self.rows.y), generator=seeded(self.seed, "folds"))

    def divide(self) -> tuple[Tensor, Tensor, Tensor]:
        """The row numbers for training, validation and test."""
        count = len(self.rows.y)
        if count < 2 * self.fold_count:
            raise InputError(f"{count} rows are too few for {self.fold_count} folds")
        parts = list(self.shuffled().tensor_split(self.fold_count))
        test = parts.pop(self.fold or 0)
        rest = torch.cat(parts)
        held = round(self.validation_fraction * len(rest))
        return rest[held:], rest[:held], test

    def read(self) -> Splits:
        return self.rows.single_task(*self.divide())
