"""What the pose readers pass around."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

IMAGE_SIZE = 128


class Mesh(NamedTuple):
    """An object that stands along z and faces −y."""

    vertices: np.ndarray  # float (vertices, 3)
    faces: np.ndarray  # integer (faces, 3), counted from 0


@dataclass(frozen=True)
class Views:
    """Pictures of objects, each turned anticlockwise (seen from above) from facing the camera."""

    images: np.ndarray  # uint8 (objects, views, 128, 128)
    turns: np.ndarray  # float32 (objects, views), in [0, 1)


@dataclass(frozen=True)
class PoseData:
    """Training and test objects, which never overlap, and where they came from."""

    train: Views
    test: Views
    description: str
