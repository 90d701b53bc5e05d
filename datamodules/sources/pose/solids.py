"""The few solids that the procedural objects are made of."""

from collections.abc import Sequence

import numpy as np

from fsreg.datamodules.sources.pose.views import Mesh

Point = tuple[float, float, float]
Span = tuple[float, float]

_ANGLES = np.arange(12) * 2 * np.pi / 12
ROUND = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
SQUARE = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


def loft(rings: Sequence[np.ndarray]) -> Mesh:
    """A closed skin over convex rings, each (corners, 3)."""
    index = np.arange(len(rings) * len(rings[0])).reshape(len(rings), -1)
    beside = np.roll(index, -1, axis=1)
    sides = [(index[:-1], beside[:-1], beside[1:]), (index[:-1], beside[1:], index[1:])]
    caps = [(end[:1], end[1:-1], end[2:]) for end in index[[0, -1]]]
    faces = [np.stack(np.broadcast_arrays(*corners), axis=-1).reshape(-1, 3) for corners in sides + caps]
    return Mesh(np.concatenate(rings, dtype=np.float64), np.concatenate(faces))


def hull(*sections: tuple[float, float, float, float], outline: np.ndarray = SQUARE) -> Mesh:
    """A body along y, symmetric in x, through sections (y, half-width, bottom, top)."""
    across, up = outline.T
    return loft(
        [
            np.column_stack([half * across, np.full(len(up), y), bottom + (top - bottom) * (up + 1) / 2])
            for y, half, bottom, top in sections
        ]
    )


def box(x: Span, y: Span, z: Span, *, lean: float = 0) -> Mesh:
    """A cuboid whose top is moved back by `lean`."""
    outline = [(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1])]
    return loft([np.array([(a, b + shift, level) for a, b in outline]) for level, shift in [(z[0], 0), (z[1], lean)]])


def rod(start: Point, end: Point, radius: float) -> Mesh:
    """A cylinder between two points."""
    axis = np.subtract(end, start)
    side = np.cross(axis, np.eye(3)[np.abs(axis).argmin()])
    basis = np.array([vector / np.linalg.norm(vector) for vector in (side, np.cross(axis, side))])
    return loft([np.add(centre, radius * ROUND @ basis) for centre in (start, end)])


def hoop(y: float, radius: float, thickness: float) -> Mesh:
    """A tyre that stands on the ground at `y` and rolls along that axis."""
    outward, across = radius + thickness * ROUND[:, 0], thickness * ROUND[:, 1]
    angles = np.linspace(0, 2 * np.pi, 21)
    return loft([np.column_stack([across, y + outward * np.cos(a), radius + outward * np.sin(a)]) for a in angles])


def pair(*parts: Mesh) -> list[Mesh]:
    """The parts and their mirror images on the other side."""
    return [Mesh(part.vertices * (side, 1, 1), part.faces) for part in parts for side in (1, -1)]


def join(parts: Sequence[Mesh]) -> Mesh:
    """One mesh of all the parts, rounded so that every platform's sines and cosines give the same cache key."""
    offsets = np.cumsum([0, *(len(part.vertices) for part in parts[:-1])])
    faces = [part.faces + offset for part, offset in zip(parts, offsets, strict=True)]
    return Mesh(np.concatenate([part.vertices for part in parts]).round(5) + 0.0, np.concatenate(faces))
