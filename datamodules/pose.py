from pathlib import Path
from typing import Any

import torch

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits, seeded
from fsreg.datamodules.samplers import Groups
from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.sources.pose import read_pose
from fsreg.errors import InputError
from fsreg.inputs import Images

_PERIOD = 10.0
_TEST_POINTS = 15
_OBJECT_BOX = (28 / 128, 14 / 128, 100 / 128, 86 / 128)


class Pose(EpisodicData):
    """Pascal3D+ pose: a task is views of one object, and the target is its rotation, in tenths of a turn.

    Args:
        path: The official pickles, or a folder of Pascal3D+ meshes, which are rendered once and cached. With no
            path, built-in procedural objects stand in for them.
        download: Fetch the Pascal3D+ archive, which is very large, in place of the procedural objects.
        crop_to: Cut out the part of the scene where the object stands, and shrink it to this many pixels a side.
        validation_objects: Training objects that are set aside to choose checkpoints.
        support: Support points in a training episode.
        query: Query points in a training episode.
        test_tasks: Episodes in the test set.
    """

    has_random_split = True

    def __init__(
        self,
        path: Path | None = None,
        *,
        download: bool = False,
        crop_to: int | None = None,
        validation_objects: int = 5,
        support: int = 15,
        query: int = 15,
        test_tasks: int = 100,
        **kwargs: Any,
    ) -> None:
        super().__init__(support=support, query=query, test_tasks=test_tasks, **kwargs)
        self.path, self.download, self.crop_to, self.validation_objects = path, download, crop_to, validation_objects

    @property
    def name(self) -> str:  # type: ignore[override]
        return "pose" if self.path or self.download else "pose (procedural)"

    def read(self) -> Splits:
        data = read_pose(self.path, download=self.download)
        objects, held = len(data.train.turns), self.validation_objects
        if not 0 < held < objects:
            raise InputError(f"data.validation_objects must be from 1 to {objects - 1}: {objects} objects can train")
        encoder = Images(1, [self.crop_to] * 2, _OBJECT_BOX) if self.crop_to else Images(1, data.train.images.shape[2:])
        order = torch.randperm(objects, generator=seeded(self.seed, "objects"))
        x, y = encoder.encode(data.train.images), _PERIOD * torch.tensor(data.train.turns)
        validation = Groups.stacked(x[order[:held]], y[order[:held]])
        test = Groups.stacked(encoder.encode(data.test.images), _PERIOD * torch.tensor(data.test.turns))
        return Splits(
            train=Groups.stacked(x[order[held:]], y[order[held:]]),
            validation=EvaluationSet(validation, self.validation_tasks, _TEST_POINTS, _TEST_POINTS),
            test={"heldout": EvaluationSet(test, self.test_tasks, _TEST_POINTS, _TEST_POINTS)},
            encoder=encoder,
            source=data.description,
            fingerprint=fingerprint(data.train.images, data.train.turns, data.test.images, data.test.turns),
            target="rotation (tenths of a turn)",
            period=_PERIOD,
        )
