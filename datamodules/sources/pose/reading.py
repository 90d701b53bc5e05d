"""Choose the source of the pose data. Meshes are rendered once and cached."""

import logging
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from fsreg.datamodules.sources.download import Remote, locate
from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.sources.pose.meshes import read_meshes
from fsreg.datamodules.sources.pose.pickles import find_pickles, read_pickles
from fsreg.datamodules.sources.pose.procedural import procedural_objects
from fsreg.datamodules.sources.pose.rendering import SCENE_VERSION, render
from fsreg.datamodules.sources.pose.views import Mesh, PoseData, Views
from fsreg.errors import InputError
from fsreg.files import replacing
from fsreg.inputs.cache import cache_folder, locked

log = logging.getLogger(__name__)

PASCAL3D = Remote("ftp://cs.stanford.edu/cs/cvgl/PASCAL3D+_release1.1.zip", "PASCAL3D+_release1.1.zip")
VIEWS = 100
TEST_SHARE = 15 / 65
FEWEST_OBJECTS = 3  # one each to train, validate and test


def read_pose(path: Path | None, *, download: bool = False) -> PoseData:
    """Read the pickles at `path` or, if it has none, render its meshes.

    With no path, `download` fetches the meshes of Pascal3D+; without it, procedural objects stand in for them.
    """
    if path is None and not download:
        meshes = procedural_objects()
        description = (
            f"{len(meshes)} procedural stand-in objects, not Pascal3D+. "
            "For the real data, point --data.path at its pickles or at its CAD folder."
        )
        return PoseData(*_split_renders(meshes), description)

    path = locate(path, PASCAL3D, download=download)
    if pickles := find_pickles(path):
        return PoseData(*read_pickles(*pickles), f"{pickles[0].path} and {pickles[1].path.name}")
    meshes = read_meshes(path)
    if len(meshes) < FEWEST_OBJECTS:
        raise InputError(
            f"Found no pose pickles and {len(meshes)} meshes in {path}. Point --data.path at a folder with "
            f"train_data.pkl and val_data.pkl, or with at least {FEWEST_OBJECTS} meshes "
            "(Pascal3D+'s CAD/<class>/*.off or CAD/<class>.mat)."
        )
    description = f"fsreg's own renders of the {len(meshes)} meshes in {path}"
    return PoseData(*_split_renders(meshes), description)


def _split_renders(meshes: Sequence[Mesh]) -> tuple[Views, Views]:
    """Training and test views. The split and the angles are fixed: no seed of the user's changes them."""
    random = np.random.default_rng(0)
    shuffled = [meshes[index] for index in random.permutation(len(meshes))]
    turns = random.random((len(meshes), VIEWS), dtype=np.float32)
    images = _cached_renders(shuffled, turns)
    cut = len(meshes) - round(len(meshes) * TEST_SHARE)
    return Views(images[:cut], turns[:cut]), Views(images[cut:], turns[cut:])


def _cached_renders(meshes: Sequence[Mesh], turns: np.ndarray) -> np.ndarray:
    key = fingerprint(np.array(SCENE_VERSION), turns, *(array for mesh in meshes for array in mesh))
    target = cache_folder() / f"pose_{key}.npz"
    if (images := _load(target)) is not None:
        return images
    with locked(target):
        if (images := _load(target)) is None:  # another process may have rendered them while this one waited
            log.info("Rendering %d objects, once, into %s", len(meshes), target)
            progress = tqdm(meshes, desc="Rendering", unit="object", disable=None)
            images = np.stack([render(mesh, angles) for mesh, angles in zip(progress, turns, strict=True)])
            with replacing(target) as file:
                np.savez(file, images=images)
    return images


def _load(target: Path) -> np.ndarray | None:
    """Cached images, or None if they are absent or fail their checksum."""
    with suppress(OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile), target.open("rb") as file:
        return np.load(file)["images"]
    return None
