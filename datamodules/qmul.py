from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits
from fsreg.datamodules.samplers import Groups
from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.sources.qmul import read_qmul
from fsreg.errors import InputError
from fsreg.inputs import Images

TEST_PEOPLE = ("RichardB", "TasosH", "SarahL", "AndreeaV", "YogeshR")
VALIDATION_PEOPLE = ("JeffNG", "OngEJ")
_TILTS, _YAWS, _NARROW_YAWS, _TEST_SUPPORT = 7, 19, 10, 5


class Trajectories(Groups):
    """One person's head as it turns, with its tilt following a random sine wave.

    Args:
        faces: `(people, tilts, yaws, channels, height, width)`.
    """

    def __init__(self, faces: Tensor) -> None:
        people, _, self.yaws = faces.shape[:3]
        tilt = torch.linspace(-1, 1, _TILTS)[:, None].expand(people, _TILTS, self.yaws)
        super().__init__(faces.flatten(0, 2), tilt.flatten(), [_TILTS * self.yaws] * people)
        self.smallest = self.largest = self.yaws  # a trajectory visits each yaw once

    def choose(self, sizes: Tensor, count: int, generator: Generator) -> Tensor:
        yaw = torch.rand(len(sizes), self.yaws, generator=generator).argsort()[:, :count]
        amplitude, phase = 2 * torch.rand(2, len(sizes), 1, generator=generator) - 1
        tilt = 3 + torch.round(3 * amplitude * torch.sin(5 * phase + yaw)).long()
        return tilt * self.yaws + yaw


class QMUL(EpisodicData):
    """QMUL head pose: a task is one person's trajectory, and the target is the tilt, from −1 (30° up) to 1.

    Args:
        path: The official zip, or its folder. By default it is downloaded.
        download: Whether that is allowed.
        narrow: Train and validate on the first 10 of the 19 yaws only. The test on all is then `out_of_range`.
        size: Shrink the images to this many pixels a side.
    """

    def __init__(
        self, path: Path | None = None, *, download: bool = True, narrow: bool = False, size: int = 100, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.download, self.narrow, self.size = path, download, narrow, size

    @property
    def name(self) -> str:  # type: ignore[override]
        return "qmul_narrow" if self.narrow else "qmul"

    def read(self) -> Splits:
        people = read_qmul(self.path, download=self.download)
        training_people = sorted(set(people) - {*TEST_PEOPLE, *VALIDATION_PEOPLE})
        if missing := [name for name in (*TEST_PEOPLE, *VALIDATION_PEOPLE) if name not in people]:
            raise InputError(f"{self.path} lacks the people that the protocol sets aside: {', '.join(missing)}")
        if not training_people:
            raise InputError(f"{self.path} holds only test and validation people")
        encoder, yaws = Images(1, [self.size] * 2), _NARROW_YAWS if self.narrow else _YAWS

        def trajectories(names: Any, yaws: int) -> Trajectories:
            return Trajectories(torch.stack([encoder.encode(people[name][:, :yaws]) for name in names]))

        def evaluation(names: Any, yaws: int, tasks: int) -> EvaluationSet:
            return EvaluationSet(trajectories(names, yaws), tasks, _TEST_SUPPORT, yaws - _TEST_SUPPORT)

        test = {"heldout": evaluation(TEST_PEOPLE, yaws, self.test_tasks)}
        if self.narrow:
            test["out_of_range"] = evaluation(TEST_PEOPLE, _YAWS, self.test_tasks)
        return Splits(
            train=trajectories(training_people, yaws),
            validation=evaluation(VALIDATION_PEOPLE, yaws, self.validation_tasks),
            test=test,
            encoder=encoder,
            source=f"QMUL faces of {len(people)} people, from {self.path or 'their publisher'}",
            fingerprint=fingerprint(np.stack([people[name] for name in sorted(people)])),
            target="tilt (units of 30°)",
            resolution=2 / (_TILTS - 1),
        )
