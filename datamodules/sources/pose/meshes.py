"""The meshes of Pascal3D+ (Xiang, Mottaghi and Savarese, 2014): `CAD/<class>/*.off` and `CAD/<class>.mat`."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from fsreg.datamodules.sources.files import File, find_files, fingerprint
from fsreg.datamodules.sources.pose.views import Mesh
from fsreg.errors import InputError

CLASSES = ("aeroplane", "bicycle", "boat", "bus", "car", "chair", "diningtable", "motorbike", "sofa", "tvmonitor")
LEFT_OUT = ("bottle", "train")  # as in Yin et al.


def read_meshes(path: Path) -> list[Mesh]:
    """Each mesh at or below `path` once, ordered by class."""
    files = find_files(path, rf".*\.off|({'|'.join(CLASSES)})\.mat")
    in_cad_folder = [file for file in files if "cad" in (part.lower() for part in file.path.parts[-3:-1])]
    from_off, from_mat = defaultdict(list), {}
    for file in in_cad_folder or files:
        if file.name.endswith(".mat"):
            from_mat[file.name.removesuffix(".mat")] = _read_mat(file)
        elif (kind := file.path.parent.name.lower()) not in LEFT_OUT:
            from_off[kind].append(_read_off(file))
    # The release has every class in both formats. A second copy could end up on the other side of the split.
    classes = [max(from_off[kind], from_mat.get(kind, []), key=len) for kind in sorted({*from_off, *from_mat})]
    return list({fingerprint(*mesh): mesh for meshes in classes for mesh in meshes}.values())


def _read_off(file: File) -> Mesh:
    """Polygons are cut into fans of triangles. trimesh's loader fails on them, and accepts a file that ends early."""
    from trimesh.geometry import triangulate_quads

    with _parsing(file):
        text = re.sub(rb"#.*", b"", file.content).partition(b"OFF")[2]
        counts, *lines = (line.split() for line in text.splitlines() if line.strip())
        vertices, faces = lines[: int(counts[0])], lines[int(counts[0]) :][: int(counts[1])]
        polygons = [list(map(int, face[1 : int(face[0]) + 1])) for face in faces if len(face) > int(face[0])]
        if len(polygons) < int(counts[1]):
            raise ValueError(f"it has only {len(polygons)} of its {int(counts[1])} faces")
        return _checked(np.array([vertex[:3] for vertex in vertices], float), triangulate_quads(polygons))


def _read_mat(file: File) -> list[Mesh]:
    from scipy.io import loadmat

    with _parsing(file):
        models = loadmat(io.BytesIO(file.content))[file.name.removesuffix(".mat")].ravel()
        return [_checked(model["vertices"], model["faces"].astype(np.int64) - 1) for model in models]


def _checked(vertices: np.ndarray, faces: np.ndarray) -> Mesh:
    mesh = Mesh(np.asarray(vertices, dtype=np.float64), np.asarray(faces, dtype=np.int64))
    if any(array.shape[1:] != (3,) or len(array) == 0 for array in mesh):
        raise ValueError("it is not made of triangles in three dimensions")
    if mesh.faces.min() < 0 or mesh.faces.max() >= len(mesh.vertices):
        raise ValueError("a face names a vertex that does not exist")
    if not np.isfinite(mesh.vertices).all():
        raise ValueError("a vertex is not finite")
    if not np.ptp(mesh.vertices, axis=0).any():
        raise ValueError("all its vertices are one point")
    return mesh


@contextmanager
def _parsing(file: File) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # neither parser has an exception of its own for damaged files
        raise InputError(f"{file.path} is not a whole mesh file ({error}). Get it again, or remove it.") from error
