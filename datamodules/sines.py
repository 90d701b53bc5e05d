"""The synthetic sine waves of the NGGP paper."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits, seeded
from fsreg.datamodules.samplers import Sampler, split_points
from fsreg.episodes import Episodes, Points
from fsreg.inputs import Vectors


@dataclass
class Functions(Sampler):
    """Each task is a new random function, seen at uniform inputs. `targets` maps `(tasks, points)` to the same."""

    targets: Callable[[Tensor, Generator], Tensor]
    low: float
    high: float

    def draw(self, tasks: int, support: int, query: int, generator: Generator, first: int | None = None) -> Episodes:
        x = torch.empty(tasks, support + query).uniform_(self.low, self.high, generator=generator)
        return split_points(Points(x[..., None], self.targets(x, generator)), support)

    def points(self) -> tuple[Tensor, Tensor]:
        points = self.draw(4096, 8, 0, seeded("scaling")).support
        return points.x.flatten(0, 1), points.y.flatten()


class Sines(EpisodicData):
    """y = A sin(x − φ) + ε, with A ~ U[0.1, 5], φ ~ U[0, π], x ~ U[−5, 5] and ε ~ N(0, 0.1²).

    Args:
        test_support: Support points in a validation or test episode.
        test_query: Query points in a test episode.
    """

    name = "sines"
    out_of_range = (-5.0, 10.0)

    def __init__(self, *, test_support: int = 5, test_query: int = 200, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.test_support, self.test_query = test_support, test_query

    def targets(self, x: Tensor, generator: Generator) -> Tensor:
        amplitude, phase, noise = _wave(x, generator)
        return amplitude * torch.sin(x - phase) + noise

    def read(self) -> Splits:
        inside, outside = Functions(self.targets, -5.0, 5.0), Functions(self.targets, *self.out_of_range)
        sizes = (self.test_tasks, self.test_support, self.test_query)
        return Splits(
            train=inside,
            validation=EvaluationSet(inside, self.validation_tasks, self.test_support, min(self.test_query, 20)),
            test={"heldout": EvaluationSet(inside, *sizes), "out_of_range": EvaluationSet(outside, *sizes)},
            encoder=Vectors(["x"]),
            source=f"generated {self.name}",
            fingerprint=f"{self.name}-{self.seed}",
        )


class MixedSines(Sines):
    """y = A sin(x + φ) + |x + φ| ε: sines whose noise grows with the input."""

    name = "mixed_sines"

    def targets(self, x: Tensor, generator: Generator) -> Tensor:
        amplitude, phase, noise = _wave(x, generator)
        return amplitude * torch.sin(x + phase) + (x + phase).abs() * noise


class BimodalSines(Sines):
    """Each point is sin x or −sin x, plus noise from U[0.1, 0.5]."""

    name = "bimodal_sines"
    out_of_range = (5.0, 10.0)

    def targets(self, x: Tensor, generator: Generator) -> Tensor:
        branch, noise = torch.rand(2, *x.shape, generator=generator)
        return torch.where(branch < 0.5, x.sin(), -x.sin()) + 0.1 + 0.4 * noise


def _wave(x: Tensor, generator: Generator) -> tuple[Tensor, Tensor, Tensor]:
    amplitude = torch.empty(len(x), 1).uniform_(0.1, 5.0, generator=generator)
    phase = torch.empty(len(x), 1).uniform_(0, math.pi, generator=generator)
    return amplitude, phase, torch.empty_like(x).normal_(0, 0.1, generator=generator)
