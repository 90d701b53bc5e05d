"""The stream of episodes that every data module shares."""

import copy
import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import torch
from lightning import LightningDataModule
from torch import Generator, Tensor

from fsreg.blueprint import Recorded
from fsreg.datamodules.augmentation import Augmentation
from fsreg.datamodules.samplers import Groups, Sampler, split_points
from fsreg.episodes import Episodes, Points, concatenate
from fsreg.errors import InputError
from fsreg.evaluation.table_rows import TableRows
from fsreg.inputs import Encoder
from fsreg.inputs.ranges import fit_ranges
from fsreg.inputs.schema import Schema

_NUMBERS_IN_A_BATCH = 2**22  # of an evaluation
_DRAWN_TOGETHER = 16


@dataclass
class EvaluationSet:
    """Fixed episodes to score.

    Attributes:
        unit: Scores are reported in multiples of this. The model never sees it.
        standardized: Whether to add the scores that papers on single tasks report.
        against_support: Whether to add `r2`, the share of the support's mean's squared error that the model removes.
        joint: Whether to add `joint_nll`, whose cost is cubic in the query.
        criterion: In validation, the score that chooses a robust model's checkpoint. One typo would decide the NLL.
        meaning: What its scores measure, in words.
        outcome: Of several targets, the one that it scores.
    """

    sampler: Sampler
    tasks: int
    support: int
    query: int
    unit: float = 1.0
    standardized: bool = False
    against_support: bool = False
    joint: bool = True
    criterion: str = "crps"
    meaning: str = ""
    outcome: int = 0

    def __post_init__(self) -> None:
        if min(self.support, self.query) < 0:
            raise InputError("the support and query of a test cannot be negative")


@dataclass
class Splits:
    """What a data module has read.

    Attributes:
        test: By name: `heldout`, and `out_of_range` where there is one.
        source: Which files or stand-in, in words.
        fingerprint: Changes when the data does.
        resolution: The step of a discrete target, which is dequantised by uniform noise this wide.
        period: After this much a circular target repeats.
        known: In single-task regression, the rows that the trained model stays conditioned on.
        bounds: The lowest and highest target, where the user states them.
        table: The rows of a user's table.
        forecast_time: If all that is held out is later than the training rows, the position of the time in an input.
    """

    train: Sampler
    validation: EvaluationSet
    test: dict[str, EvaluationSet]
    encoder: Encoder
    source: str
    fingerprint: str
    target: str = "y"
    task_column: str | None = None
    resolution: float | None = None
    period: float | None = None
    known: Points | None = None
    bounds: tuple[float, float] | None = None
    table: TableRows | None = None
    forecast_time: int | None = None


class EpisodicData(Recorded, LightningDataModule, ABC):
    """Serves a step's batch as a pure function of (seed, split, step), of which each rank takes its share.

    Args:
        tasks_per_step: Tasks in a training step, over all devices.
        support: Support points in a training episode.
        query: Query points in a training episode.
        min_support: If set, each training task has a random number of support points, from this up to `support`.
        validation_tasks: Episodes on which checkpoints are chosen.
        test_tasks: Episodes in each test set.
        augmentation: Random changes to training images.
        seed: Decides splits, folds, and the validation and test episodes. The run's own seed changes training only.
    """

    has_random_split = False
    """Whether other rows or another seed would move training rows into the test set."""
    trained_encoder: Encoder | None = None
    """That of the checkpoint which is resumed or scored. Data that would fit an encoder of its own uses this one."""

    def __init__(
        self,
        *,
        tasks_per_step: int = 16,
        support: int = 5,
        query: int = 5,
        min_support: int | None = None,
        validation_tasks: int = 200,
        test_tasks: int = 500,
        augmentation: Augmentation | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        counts = {"tasks_per_step": tasks_per_step, "validation_tasks": validation_tasks, "test_tasks": test_tasks}
        for name, count in (counts | {"support + query": support + query}).items():
            if count < 1:
                raise InputError(f"data.{name} must be at least 1, not {count}")
        if min(support, query) < 0 or not 0 <= (min_support or 0) <= support:
            raise InputError("data.support and data.query cannot be negative, nor data.min_support above data.support")
        self.tasks_per_step, self.support, self.query, self.min_support = tasks_per_step, support, query, min_support
        self.validation_tasks, self.test_tasks, self.augmentation = validation_tasks, test_tasks, augmentation
        self.seed, self.training_seed = seed, torch.initial_seed()

    @abstractmethod
    def read(self) -> Splits:
        """Load the data and divide it. Downloads and renders are cached under a lock, so ranks may all call this."""

    @property
    def name(self) -> str:  # type: ignore[override]
        """What results call this data."""
        return type(self).__name__.lower()

    def idle_options(self) -> dict[str, str]:
        counts = ("validation_tasks", "test_tasks", "test_support") if self.splits.known is not None else ()
        idle = dict.fromkeys(counts, "a single task is scored on all its held-out rows")
        return idle | ({"download": "a path is given"} if getattr(self, "path", None) else {})

    def hold_out_for(self, members: int) -> None:
        """Learn, before the data is read, how many members the model has."""

    def test_as_new_tasks(self, schema: Schema) -> None:
        """Make all tasks the test set of the model of `schema`, and refuse any that it was trained on."""
        raise InputError(
            "these are not the rows or the split that the checkpoint was trained on, so what is held out now may "
            "have been trained on. Restore the data and its seed, or use `predict` on new data"
        )

    def forget(self) -> None:
        """Drop what was read, after a change of settings."""
        for derived in ("splits", "schema"):
            vars(self).pop(derived, None)

    def folds(self) -> list["EpisodicData"]:
        """The data modules to train on, one run each."""
        return [self]

    @cached_property
    def splits(self) -> Splits:
        return self.read()

    @cached_property
    def schema(self) -> Schema:
        splits = self.splits
        details: dict[str, Any] = {"target": splits.target, "task_column": splits.task_column, "period": splits.period}
        details |= {"step": splits.resolution, "single_task": splits.known is not None}
        details["forecast_time"] = splits.forecast_time
        details["training_tasks"] = len(splits.train) if isinstance(splits.train, Groups) else 0
        x, y = splits.train.points()
        schema = Schema.fit(splits.encoder, x, y, bounds=splits.bounds, **details)
        schema.ranges, schema.trained_tasks = fit_ranges(splits.encoder, *self.vouched_for(x, y)), self.trained_tasks()
        if self.augmentation is not None and len(schema.shape) == 1:
            raise InputError("data.augmentation changes images, and this data has none")
        return schema

    def vouched_for(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """From the training rows, those whose like needs no caution."""
        return x, y

    def trained_tasks(self) -> Tensor | None:
        """Hashes by which a later test can tell the tasks that were trained on."""
        return None

    def sample(self) -> Points:
        """Training points for a model's starting values."""
        tasks = max(1, min(64, _NUMBERS_IN_A_BATCH // ((self.support + self.query) * math.prod(self.schema.shape))))
        generator = seeded(self.training_seed, "sample")
        episodes = self.splits.train.draw(tasks, self.support, self.query, generator)
        return episodes.support.join(episodes.query).map(Tensor.cpu)

    def training_batch(self, step: int, rank: int = 0, ranks: int = 1) -> Episodes:
        generator, tasks = seeded(self.training_seed, "train", step), self.tasks_per_step
        episodes = self._complete(self.splits.train.draw(tasks, self.support, self.query, generator), generator)
        if self.min_support is not None and not self.splits.train.varies_support:
            episodes = replace(episodes, support=self._thin(episodes.support, self.min_support, generator))
        share = slice(rank * tasks // ranks, (rank + 1) * tasks // ranks)
        episodes = episodes.select(share) if ranks > 1 else episodes
        if self.augmentation is not None:
            points = episodes.support.join(episodes.query)
            points = self.augmentation(points, self.splits.period, generator, tasks=tasks, share=share)
            changed = split_points(points, episodes.support.size)
            episodes = replace(episodes, support=changed.support, query=changed.query)
        episodes.seed = generator.initial_seed() + 1
        return episodes

    def _thin(self, support: Points, fewest: int, generator: Generator) -> Points:
        """Hide part of each support, with sizes even on a log scale: the first few points matter the most."""
        low, high = math.log(min(fewest, support.size) + 1), math.log(support.size + 2)
        kept = (low + (high - low) * torch.rand(len(support.y), 1, generator=generator)).exp().long() - 1
        mask = (torch.arange(support.size) < kept).to(support.y.device, non_blocking=True)
        return replace(support, mask=mask & support.present)

    def _complete(self, episodes: Episodes, generator: Generator) -> Episodes:
        """Add each task's fold, and the noise that dequantises a discrete target."""
        if (table := self.splits.table) is not None and table.folds is not None:
            episodes.fold = table.folds[episodes.group].to(episodes.query.y.device, non_blocking=True)
        if (resolution := self.splits.resolution) is not None:
            for points in (episodes.support, episodes.query):
                noise = torch.rand(points.y.shape, generator=generator, dtype=torch.float64) - 0.5
                points.dither = (resolution * noise).to(points.y.device, non_blocking=True)
        return episodes

    def evaluation_batches(self, name: str, rank: int = 0, ranks: int = 1) -> Iterator[Episodes]:
        """The episodes of `validation` or of a test set. They are the same however many ranks share them."""
        chosen = self.splits.validation if name == "validation" else self.splits.test[name]
        return self.batches(chosen, name, rank, ranks)

    def batches(self, chosen: EvaluationSet, name: str, rank: int = 0, ranks: int = 1) -> Iterator[Episodes]:
        """The episodes of any evaluation set. Each depends on its index, the set's `name` and the data's seed alone."""
        points = chosen.support + chosen.query
        at_once = max(1, _NUMBERS_IN_A_BATCH // (points * max(points, math.prod(self.schema.shape))))

        @lru_cache(maxsize=1)
        def block(first: int) -> Episodes:
            generator = seeded(self.seed, name, first)
            drawn = chosen.sampler.draw(_DRAWN_TOGETHER, chosen.support, chosen.query, generator, first)
            return replace(self._complete(drawn, generator), index=torch.arange(first, first + _DRAWN_TOGETHER))

        for first in range(0, chosen.tasks, at_once):
            tasks = min(at_once, chosen.tasks - first)
            starts = range(first - first % _DRAWN_TOGETHER, first + tasks, _DRAWN_TOGETHER)
            episodes = concatenate([block(at).select(slice(max(first - at, 0), first + tasks - at)) for at in starts])
            # Ranks must take equally many batches, so one with no task left repeats a task that is not scored.
            filler = replace(episodes.select(slice(1)), index=torch.tensor([-1]))
            yield episodes.select(slice(rank, None, ranks)) if rank < tasks else filler

    def _training_batches(self) -> Iterator[Episodes]:
        trainer: Any = self.trainer
        parts, ranks, whole = trainer.accumulate_grad_batches, trainer.world_size, copy.copy(self)
        whole.tasks_per_step *= parts  # accumulated batches are the parts of one larger batch
        for step in range(trainer.global_step, trainer.max_steps):
            for part in range(parts):
                yield whole.training_batch(step, part * ranks + trainer.global_rank, parts * ranks)

    def check_ranks(self, ranks: int) -> None:
        if self.tasks_per_step % ranks:
            raise InputError(
                f"{ranks} devices cannot share {self.tasks_per_step} tasks a step: "
                f"set --data.tasks_per_step to a multiple of {ranks}"
            )

    def train_dataloader(self) -> "Stream":
        trainer: Any = self.trainer
        self.check_ranks(trainer.world_size)
        self.splits.train.to(trainer.strategy.root_device)
        return Stream(self._training_batches)

    def transfer_batch_to_device(self, batch: Episodes, device: torch.device, dataloader_idx: int) -> Episodes:
        return batch if device.type == "cpu" else batch.to(device)

    def _evaluation_loader(self, name: str) -> "Stream":
        trainer: Any = self.trainer
        return Stream(lambda: self.evaluation_batches(name, trainer.global_rank, trainer.world_size))

    def val_dataloader(self) -> "Stream":
        return self._evaluation_loader("validation")

    def test_dataloader(self) -> list["Stream"]:
        return [self._evaluation_loader(name) for name in self.splits.test]


@dataclass
class Stream:
    """Batches for Lightning. Drawing one takes a few tensor operations, so a DataLoader would only add overhead."""

    start: Callable[[], Iterator[Episodes]]

    def __iter__(self) -> Iterator[Episodes]:
        return self.start()


def seeded(*key: int | str) -> Generator:
    """A generator that depends on `key` alone."""
    return Generator().manual_seed(int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=7).digest()))
