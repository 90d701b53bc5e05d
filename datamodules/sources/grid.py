"""A window of an elevation grid in GEBCO's netCDF layout: `elevation(lat, lon)` in metres."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xarray

from fsreg.errors import InputError

ETOPO1_ANDES = Path(__file__).with_name("etopo1_andes.nc")
"""ETOPO1 bedrock at 0.1 degree (Amante and Eakins, NOAA, 2009; public domain). It stands in for GEBCO."""

MOST_NODES = 16_000_000  # a larger window is read at every second, third, ... node


@dataclass(frozen=True)
class Box:
    """Degrees east and north. A box whose `east` is below its `west` crosses the 180th meridian."""

    west: float
    east: float
    south: float
    north: float

    def __post_init__(self) -> None:
        if not (-90 <= self.south < self.north <= 90 and 0 < self.width <= 360):
            raise InputError(f"The box ({self}) is not an area on the globe. Give [west, east, south, north].")

    def __str__(self) -> str:
        return f"longitude {self.west:g} to {self.east:g}, latitude {self.south:g} to {self.north:g}"

    @property
    def width(self) -> float:
        return self.east - self.west + (360 if self.east < self.west else 0)

    def covers(self, other: "Box") -> bool:
        inside = self.width > 360 - 1e-3 or (other.west - self.west) % 360 + other.width <= self.width
        return inside and self.south <= other.south + 1e-3 and other.north - 1e-3 <= self.north


ANDES = Box(-80, -60, -20, -10)


@dataclass(frozen=True)
class Grid:
    """Elevations `(latitudes, longitudes)`, NaN where missing. Both axes ascend, so longitudes may run past 180."""

    longitude: np.ndarray
    latitude: np.ndarray
    elevation: np.ndarray
    source: str

    def points(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (longitude, latitude) of some nodes, `(..., 2)`, and their elevations."""
        return np.stack([self.longitude[columns], self.latitude[rows]], -1), self.elevation[rows, columns]


def read_grid(path: Path, box: Box | None = None) -> Grid:
    """Read the nodes inside `box`, and no others, from a file or from the one file in a folder that covers it.

    Without a box: the central Andes if the grid covers them, and otherwise all of it.
    """
    path = _choose_file(path, box or ANDES) if path.is_dir() else path
    with _open(path) as elevation:
        extent = _extent(elevation)
        box = box or (ANDES if extent.covers(ANDES) else extent)
        if not extent.covers(box):
            raise InputError(f"The box ({box}) is not inside {path} ({extent}). Change --data.box or --data.path.")
        longitude, latitude = elevation.lon.values.astype(float), elevation.lat.values.astype(float)
        slack = 1e-5  # keeps nodes that lie on the box's edge
        longitude = longitude - 360 * np.floor((longitude - box.west + slack) / 360)
        columns = _ascending(longitude, box.west - slack, box.west + box.width + slack)
        rows = _ascending(latitude, box.south - slack, box.north + slack)
        if min(len(rows), len(columns)) < 2:
            raise InputError(f"The box ({box}) holds only {len(rows)} x {len(columns)} nodes of {path}. Widen it.")
        stride = math.ceil(math.sqrt(len(rows) * len(columns) / MOST_NODES))
        rows, columns = rows[::stride], columns[::stride]
        sides = np.split(columns, np.flatnonzero(abs(np.diff(columns)) > stride) + 1)  # of the file's seam
        values = np.hstack([_read_nodes(elevation, rows, side) for side in sides])
        name = "ETOPO1, standing in for GEBCO" if "ETOPO1" in elevation.attrs["title"] else path.name
        return Grid(longitude[columns], latitude[rows], values, f"{name}: {box}")


def _open(path: Path) -> xarray.DataArray:
    """The file's elevations, not yet read."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Point --data.path at a netCDF file from https://download.gebco.net")
    try:
        dataset = xarray.open_dataset(path, engine="netcdf4", decode_times=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as netCDF ({error}). Give an unzipped GEBCO grid (.nc).") from error
    elevation = dataset.get("elevation")
    if elevation is None or set(elevation.dims) != {"lat", "lon"} or not {"lat", "lon"} <= set(elevation.coords):
        found = ", ".join(f"{name}({', '.join(map(str, array.dims))})" for name, array in dataset.variables.items())
        dataset.close()
        raise InputError(
            f"{path} has no elevation(lat, lon) with lat and lon coordinates; it has {found or 'no variables'}. "
            "Give a GEBCO elevation grid."
        )
    elevation = elevation.transpose("lat", "lon").assign_attrs(title=str(dataset.attrs.get("title", "")))
    elevation.set_close(dataset.close)
    return elevation


def _extent(elevation: xarray.DataArray) -> Box:
    """The area that the cells cover: half a step beyond the outer nodes."""

    def edges(nodes: np.ndarray) -> tuple[float, float]:
        low, high = float(nodes.min()), float(nodes.max())
        margin = (high - low) / max(len(nodes) - 1, 1) / 2 + 1e-6
        return low - margin, high + margin

    west, east = edges(np.unwrap(elevation.lon.values, period=360))
    south, north = edges(elevation.lat.values)
    return Box(west, min(east, west + 360 - 1e-6), max(south, -90), min(north, 90))


def _choose_file(folder: Path, box: Box) -> Path:
    files = sorted(folder.rglob("[!.]*.nc"))
    if len(files) == 1:
        return files[0]
    extents = {}
    for file in files:
        try:
            with _open(file) as elevation:
                extents[file] = _extent(elevation)
        except InputError:  # such as the grid of source types that comes with a download
            continue
    chosen = [file for file, extent in extents.items() if extent.covers(box) or len(extents) == 1]
    if len(chosen) != 1:
        raise InputError(
            f"{folder} holds {len(chosen)} elevation grids (.nc) that cover {box}. Point --data.path at one file."
        )
    return chosen[0]


def _ascending(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """The positions of the distinct values in a range, in ascending order of value."""
    ordered, positions = np.unique(values, return_index=True)
    return positions[(low <= ordered) & (ordered <= high)]


def _read_nodes(elevation: xarray.DataArray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Read bands of whole rows of the window and thin them in memory: netCDF's own strided reads are far slower."""
    first, last = columns.min(), columns.max()
    band = max(1, MOST_NODES // ((last - first + 1) * abs(rows[1] - rows[0])))
    parts = []
    for some in np.split(rows, range(band, len(rows), band)):
        block = elevation[some.min() : some.max() + 1, first : last + 1].values
        parts.append(block[np.ix_(some - some.min(), columns - first)].astype(np.float32))
    return np.concatenate(parts)
