"""The greyscale set of the QMUL multi-view face database (Gong, McKenna and Collins, 1996)."""

import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from fsreg.datamodules.sources.download import Remote, locate
from fsreg.datamodules.sources.files import File, find_files, only
from fsreg.errors import InputError

QMUL = Remote("http://www.eecs.qmul.ac.uk/~sgg/QMUL_FaceDataset/QMULFaceDataset.zip", "QMULFaceDataset.zip")
TILTS = range(60, 121, 10)  # degrees: 60 looks up, 90 is level
YAWS = range(0, 181, 10)  # degrees: 90 is frontal
IMAGE_SIZE = 100
SUFFIXES = ("ras", "jpg", "jpeg")  # the lossless originals first


def read_qmul(path: Path | None, *, download: bool) -> dict[str, np.ndarray]:
    """Each person's pictures, as uint8 (7 tilts, 19 yaws, 100, 100), by their folder's name without "Grey"."""
    path = locate(path, QMUL, download=download)
    people: dict[str, list[File]] = defaultdict(list)
    for file in find_files(path, rf".+(?<!crp)_\d{{3}}_\d{{3}}\.({'|'.join(SUFFIXES)})"):  # "Crp" marks extra crops
        if (folder := file.path.parent.name).lower().endswith("grey"):
            people[folder[: -len("grey")]].append(file)
    if not people:
        raise InputError(
            f"Found no <Name>Grey/<Name>_<tilt>_<yaw>.ras or .jpg in {path}. "
            f"Point --data.path at {QMUL.filename}, or at its unpacked folder."
        )
    return {person: _read_person(person, people[person]) for person in sorted(people)}


def _read_person(person: str, files: list[File]) -> np.ndarray:
    folder = Path(files[0].path.parent)
    by_name = defaultdict(list)
    for file in files:
        by_name[file.name].append(file)

    def picture(stem: str) -> np.ndarray:
        for suffix in SUFFIXES:
            if copies := by_name.get(f"{stem}.{suffix}".lower()):
                return _decode(only(copies, stem, folder))
        raise InputError(f"{folder} is incomplete: it lacks {stem}.ras (or .jpg). Get {QMUL.url} again.")

    return np.array([[picture(f"{person}_{tilt:03}_{yaw:03}") for yaw in YAWS] for tilt in TILTS])


def _decode(file: File) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(file.content), formats=["SUN", "JPEG"]) as image:
            pixels = np.asarray(image.convert("L"))
    except (OSError, ValueError) as error:
        raise InputError(f"{file.path} is not a whole Sun raster or JPEG picture. Get it again.") from error
    if pixels.shape != (IMAGE_SIZE, IMAGE_SIZE):
        raise InputError(f"{file.path} has shape {pixels.shape}. Use the original {IMAGE_SIZE}×{IMAGE_SIZE} pictures.")
    return pixels
