"""Terrain: elevation against longitude and latitude, from any GEBCO grid."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fsreg.datamodules.base import EpisodicData, EvaluationSet, Splits, seeded
from fsreg.datamodules.samplers import Groups
from fsreg.datamodules.single_task import Rows, SingleTaskData
from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.sources.grid import ETOPO1_ANDES, Box, Grid, read_grid
from fsreg.errors import InputError
from fsreg.inputs import Vectors

Bounds = tuple[float, float, float, float]

_TARGET = "elevation (m)"
_DEFAULT_TILES = 200
_FEWEST_TILES = 5
_MOST_NODES_ALONG_A_TILE = 64


class Terrain(EpisodicData):
    """The window of a grid that a data module reads."""

    path: Path | None
    box: Bounds | None

    @cached_property
    def grid(self) -> Grid:
        return read_grid(Path(self.path or ETOPO1_ANDES).expanduser(), None if self.box is None else Box(*self.box))

    @property
    def name(self) -> str:  # type: ignore[override]
        return "etopo1" if self.grid.source.startswith("ETOPO1") else "gebco"


class GEBCO(Terrain, SingleTaskData):
    """The TDGP article's benchmark: cross-validation on random nodes of a grid.

    Args:
        path: A GEBCO netCDF file of any size, or a folder that holds one. By default, a small ETOPO1 grid of the Andes.
        box: [west, east, south, north] in degrees. By default the central Andes, or all of a file that lacks them.
        points: Nodes to sample.
    """

    def __init__(
        self, path: Path | None = None, *, box: Bounds | None = None, points: int = 1000, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.box, self.points = path, box, points

    def read_rows(self) -> Rows:
        grid = self.grid
        nodes = np.flatnonzero(~np.isnan(grid.elevation))
        if not 0 < self.points <= len(nodes):
            raise InputError(
                f"cannot sample {self.points:,} points from {len(nodes):,} elevations ({grid.source}): "
                "change --data.points or --data.box"
            )
        chosen = np.random.default_rng(seeded(self.seed, "nodes").initial_seed()).choice(nodes, self.points, False)
        x, y = grid.points(*np.unravel_index(chosen, grid.elevation.shape))
        encoder = Vectors(["longitude", "latitude"])
        return Rows(torch.tensor(x), torch.tensor(y).double(), encoder, grid.source, fingerprint(x, y), _TARGET)


class GEBCOTiles(Terrain):
    """Few-shot terrain: a task is one square tile, and an input is the position in it, in degrees from its centre.

    Tiles never overlap. A fifth of them are for validation, and another fifth for testing.

    Args:
        path: A GEBCO netCDF file of any size, or a folder that holds one. By default, a small ETOPO1 grid of the Andes.
        box: [west, east, south, north] in degrees. By default the central Andes, or all of a file that lacks them.
        tile: A tile's side in degrees. By default, what gives about 200 tiles.
        test_support: Support points in a validation or test episode.
        test_query: Query points in such an episode.
    """

    has_random_split = True

    def __init__(
        self,
        path: Path | None = None,
        *,
        box: Bounds | None = None,
        tile: float | None = None,
        test_support: int = 10,
        test_query: int = 50,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.box, self.tile = path, box, tile
        self.test_support, self.test_query = test_support, test_query

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{super().name}_tiles"

    def tiles(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The positions in a tile, `(nodes, 2)`, and each tile's elevations there, `(tiles, nodes)`."""
        grid = self.grid
        steps = np.array([np.diff(grid.longitude).mean(), np.diff(grid.latitude).mean()])
        side = math.isqrt(grid.elevation.size // _DEFAULT_TILES) if self.tile is None else round(self.tile / steps[1])
        down, across = (size // max(side, 1) for size in grid.elevation.shape)
        if side < 2 or down * across < _FEWEST_TILES:
            raise InputError(
                f"{grid.source} holds {down * across:,} tiles of {side} x {side} nodes, and it takes {_FEWEST_TILES} "
                "of 2 x 2: change --data.tile or --data.box"
            )
        stride = math.ceil(side / _MOST_NODES_ALONG_A_TILE)
        blocks = grid.elevation[: down * side, : across * side].reshape(down, side, across, side).swapaxes(1, 2)
        y = torch.tensor(blocks[..., ::stride, ::stride]).double().reshape(down * across, -1)
        offsets = np.arange(0, side, stride) - (side - 1) / 2
        x = torch.tensor(np.stack(np.meshgrid(offsets, offsets), -1) * steps).flatten(0, 1)
        return x, y[(~y.isnan()).sum(1) > 1]

    def read(self) -> Splits:
        x, y = self.tiles()
        if len(y) < _FEWEST_TILES:
            raise InputError(f"only {len(y)} tiles have elevations ({self.grid.source}): change --data.box")
        order, held = torch.randperm(len(y), generator=seeded(self.seed, "tiles")), len(y) // 5
        parts = order.tensor_split([held, 2 * held])
        test, validation, train = (Groups.stacked(x.expand(len(part), -1, -1), y[part]) for part in parts)
        return Splits(
            train=train,
            validation=EvaluationSet(validation, self.validation_tasks, self.test_support, self.test_query),
            test={"heldout": EvaluationSet(test, self.test_tasks, self.test_support, self.test_query)},
            encoder=Vectors(["degrees east", "degrees north"]),
            source=self.grid.source,
            fingerprint=fingerprint(x.numpy(), y.numpy()),
            target=_TARGET,
        )
