"""A ray caster for the scene of Yin et al.: a white object over a grey floor, lit from above and from the camera.

The object stays still while the rays turn about it, so its ray-tracing structure is built once for all views.
"""

import platform
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from fsreg.datamodules.sources.pose.views import IMAGE_SIZE, Mesh
from fsreg.errors import FsregError

SCENE_VERSION = 1  # part of the cache key: raise it whenever the pictures change
SUPERSAMPLING = 2
GRID = IMAGE_SIZE * SUPERSAMPLING

# The origin is the middle of the object's base.
CAMERA = np.array([-0.05, -2.853, 2.83], np.float32)
CAMERA_AXES = np.array([[2**0.5, 0, 0], [0, -1, -1], [0, 1, -1]], np.float32) / 2**0.5  # right, down, ahead
FOCAL_LENGTH = GRID / 2 / np.tan(np.radians(45 / 2))
LIGHT = np.array([-0.5, 0, 5.324], np.float32)
FLOOR_CENTRE = np.array([0, 0.2, -0.076], np.float32)
FLOOR_HALF_SIZE = (1.0, 1.6)

# Grey levels from the ambient light, the camera's light and the spotlight.
OBJECT_GREYS = (24.0, 107.0, 122.0)
FLOOR_GREYS = (51.0, 0.0, 62.0)
SPOT_EXPONENT = 10


def render(mesh: Mesh, turns: np.ndarray) -> np.ndarray:
    """uint8 pictures (views, 128, 128) of the mesh, turned anticlockwise by `turns` (views,) of a full circle."""
    vertices = _placed(mesh.vertices)
    scene = _ray_scene(vertices, mesh.faces)
    first, second, third = vertices[mesh.faces.T]
    normals = _unit(np.cross(second - first, third - first))
    return np.stack([_view(scene, vertices, normals, _rotation(turn)) for turn in turns])


def _view(scene: Any, vertices: np.ndarray, normals: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """One picture. `x @ rotation` takes world coordinates to the object's, and `x @ rotation.T` takes them back."""
    all_rays, floor, lit_floor, shaded_floor = _empty_scene()
    window = _window(vertices @ rotation.T)
    rays = all_rays[window].reshape(-1, 3)
    hits = scene.run(np.tile(CAMERA @ rotation, (len(rays), 1)), rays @ rotation, output=1)
    on_object = hits["primID"] >= 0

    facing = normals[hits["primID"][on_object]] @ rotation.T
    facing *= -np.sign(_dot(facing, rays[on_object]))[:, None]  # the meshes' faces are wound either way
    points = floor[window].reshape(-1, 3).copy()
    points[on_object] = CAMERA + rays[on_object] * hits["tfar"][on_object, None] + 2e-3 * facing
    lit = scene.run(points @ rotation, (LIGHT - points) @ rotation, query="OCCLUDED") < 0

    greys = np.where(lit, lit_floor[window].ravel(), shaded_floor[window].ravel())
    greys[on_object] = _shade(points[on_object], facing, lit[on_object], OBJECT_GREYS)
    frame = lit_floor.copy()
    frame[window] = greys.reshape(frame[window].shape)
    return np.asarray(Image.fromarray(frame).reduce(SUPERSAMPLING))


def _shade(points: np.ndarray, normals: np.ndarray, lit: np.ndarray | bool, greys: tuple[float, ...]) -> np.ndarray:
    """Lambert's law under both lights, as uint8. The spotlight points down and fades away from its axis."""
    ambient, headlight, spotlight = greys
    to_light = _unit(LIGHT - points)
    from_camera = np.maximum(-normals @ CAMERA_AXES[2], 0)
    from_above = np.maximum(_dot(normals, to_light), 0) * to_light[..., 2] ** SPOT_EXPONENT * lit
    return np.minimum(ambient + headlight * from_camera + spotlight * from_above, 255).round().astype(np.uint8)


@cache
def _empty_scene() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each sample of the frame: its ray, where that meets the floor, and the floor's grey in light and in shade."""
    right, down = np.meshgrid(*[np.arange(GRID) + 0.5 - GRID / 2] * 2)
    rays = _unit(np.dstack([right, down, np.full_like(right, FOCAL_LENGTH)]) @ CAMERA_AXES).astype(np.float32)
    points = _on_floor(CAMERA, rays)
    inside = (np.abs(points - FLOOR_CENTRE)[..., :2] <= FLOOR_HALF_SIZE).all(axis=-1)
    lit, shaded = (inside * _shade(points, np.array([0, 0, 1]), light, FLOOR_GREYS) for light in (True, False))
    return rays, points, lit, shaded


def _window(vertices: np.ndarray) -> tuple[slice, slice]:
    """The rows and columns that the object and its shadow can touch. No ray is cast outside them."""
    right, down, ahead = CAMERA_AXES @ (np.vstack([vertices, _on_floor(LIGHT, vertices - LIGHT)]) - CAMERA).T
    rows, columns = (np.clip(GRID / 2 + FOCAL_LENGTH * side / ahead, 0, GRID - 1) for side in (down, right))
    return slice(int(rows.min()), int(rows.max()) + 1), slice(int(columns.min()), int(columns.max()) + 1)


def _placed(vertices: np.ndarray) -> np.ndarray:
    """Stand the object on the origin, at the size that the benchmark's recipe gives it."""
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    longest = (high - low).max()
    base = [*(low + high)[:2] / 2, low[2]]
    return ((vertices - base) * (1.2 if longest > 0.5 else 1.68) / longest).astype(np.float32)


def _ray_scene(vertices: np.ndarray, faces: np.ndarray) -> Any:
    try:
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene
    except ImportError as error:
        raise FsregError(
            f"Rendering needs embreex, which is missing here ({platform.machine()}); it has no build for Linux on ARM. "
            "Install it, or copy the pose_*.npz files from another machine's fsreg cache, "
            "or point --data.path at the benchmark's pickles."
        ) from error
    scene = EmbreeScene()
    TriangleMesh(scene=scene, vertices=vertices, indices=faces.astype(np.int32))
    return scene


def _on_floor(origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return origin + directions * ((FLOOR_CENTRE[2] - origin[2]) / directions[..., 2:])


def _rotation(turn: float) -> np.ndarray:
    cosine, sine = np.cos(2 * np.pi * turn), np.sin(2 * np.pi * turn)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]], dtype=np.float32)


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i", first, second)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.maximum(_dot(vectors, vectors), 1e-30))[..., None]
