import gzip
import os
import pickle
import shutil
import struct
import sys

import numpy as np
import pytest
from scipy.io import savemat

from fsreg.datamodules.sources.files import fingerprint
from fsreg.datamodules.sources.pose import read_pose, reading, rendering
from fsreg.datamodules.sources.pose.meshes import read_meshes
from fsreg.datamodules.sources.pose.procedural import procedural_objects
from fsreg.datamodules.sources.pose.rendering import render
from fsreg.datamodules.sources.pose.solids import box, join
from fsreg.errors import FsregError, InputError
from tests.fake_data import pose_lists


@pytest.fixture(autouse=True)
def small_offline_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSREG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FSREG_OFFLINE", "1")
    monkeypatch.setattr(reading, "VIEWS", 2)


@pytest.fixture
def embree():
    pytest.importorskip("embreex")


@pytest.fixture
def lists(tmp_path):
    """Content for a training pickle. The test pickle is already written."""
    random = np.random.default_rng(0)
    (tmp_path / "val_data.pkl").write_bytes(pickle.dumps(pose_lists(random, 2, 4)))
    return pose_lists(random, 3, 4)


@pytest.fixture
def cad(tmp_path):
    """Like the release: five chairs in both formats, and the two classes that are left out."""
    folder = tmp_path / "release/CAD"
    meshes = procedural_objects()
    for kind, models in {"chair": meshes[:5], "bottle": meshes[5:6], "train": meshes[6:7]}.items():
        (folder / kind).mkdir(parents=True)
        records = [(mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint16) + 1) for mesh in models]
        savemat(folder / f"{kind}.mat", {kind: np.array(records, dtype=[("vertices", "O"), ("faces", "O")])})
        for number, (vertices, faces) in enumerate(models, 1):
            rows = [["OFF"], [len(vertices), len(faces), 0], *vertices, *([3, *face] for face in faces)]
            (folder / kind / f"{number:02}.off").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return folder


class Python2Pickler(pickle._Pickler):
    """Writes bytes as Python 2 wrote its strings."""

    def save(self, item, *args):
        if isinstance(item, bytes):
            self.write(pickle.BINSTRING + struct.pack("<i", len(item)) + item)
        else:
            super().save(item, *args)


@pytest.mark.parametrize("protocol", [2, 4, 5, "python 2"])
@pytest.mark.parametrize("stacked", [False, True])
def test_pickles_of_every_age_read_the_same(tmp_path, lists, protocol, stacked):
    images, labels = np.array(lists[0]), np.array(lists[1])
    scalars = [[list(label) for label in row] for row in labels]
    content = [np.asfortranarray(images[..., None]), labels.astype(">f8")] if stacked else [lists[0], scalars]
    path = tmp_path / "train_data.pkl"
    if protocol == "python 2":
        with path.open("wb") as file:
            Python2Pickler(file, 2).dump(content)
        path.write_bytes(path.read_bytes().replace(b"numpy._core", b"numpy.core"))
    else:
        path.write_bytes(pickle.dumps(content, protocol))
    data = read_pose(tmp_path)
    np.testing.assert_array_equal(data.train.images, images, strict=True)
    np.testing.assert_array_equal(data.train.turns, labels[..., 2].astype(np.float32), strict=True)
    assert "stand-in" not in data.description


def test_one_pickle_brings_its_partner(tmp_path, lists):
    (tmp_path / "train_data_ins.pkl.gz").write_bytes(gzip.compress(pickle.dumps(lists)))
    with pytest.raises(InputError, match=r"no val_data_ins\.pkl"):
        read_pose(tmp_path / "train_data_ins.pkl.gz")
    data = read_pose((tmp_path / "val_data.pkl").rename(tmp_path / "val_data_ins.pkl"))
    assert (len(data.train.images), len(data.test.images)) == (3, 2)
    assert "train_data_ins.pkl.gz" in data.description


def test_a_pickle_cannot_run_code(tmp_path, lists):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "train_data.pkl").write_bytes(pickle.dumps([MakesFolder(), lists[1]]))
    with pytest.raises(InputError, match="mkdir"):
        read_pose(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x, y: pickle.dumps([x, y])[:-999], "not a whole pickle"),
        (lambda x, y: pickle.dumps([x[..., :64], y]), "128, 64"),
        (lambda x, y: pickle.dumps([x / 255, y]), "not float64"),
        (lambda x, y: pickle.dumps([x, y.astype(object)]), "not of numbers"),
        (lambda x, y: pickle.dumps([x, y[:2]]), "labels must have shape"),
        (lambda x, y: pickle.dumps([x, y * np.nan]), "object 0, view 0 has the angle nan"),
        (lambda x, y: pickle.dumps([x, y * 360]), "fractions of a turn"),
    ],
)
def test_a_bad_pickle_is_named(tmp_path, lists, spoil, cause):
    (tmp_path / "train_data.pkl").write_bytes(spoil(*map(np.array, lists)))
    with pytest.raises(InputError, match=rf"train_data\.pkl.*{cause}"):
        read_pose(tmp_path)


def test_test_objects_must_be_unseen(tmp_path, lists):
    shutil.copy(tmp_path / "val_data.pkl", tmp_path / "train_data.pkl")
    with pytest.raises(InputError, match="repeats objects"):
        read_pose(tmp_path)


def test_procedural_objects_are_never_a_fallback(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_pose(tmp_path / "typo")
    with pytest.raises(InputError, match="no pose pickles and 0 meshes"):
        read_pose(tmp_path)
    with pytest.raises(InputError, match="PASCAL3D"):
        read_pose(None, download=True)


def test_each_mesh_counts_once_in_any_format(cad, tmp_path):
    archive = tmp_path / shutil.make_archive(tmp_path / "pascal", "zip", cad.parent)
    for path in (cad, cad.parent, archive, cad / "chair", cad / "chair.mat"):
        for mesh, original in zip(read_meshes(path), procedural_objects()[:5], strict=True):
            np.testing.assert_allclose(mesh.vertices[mesh.faces], original.vertices[original.faces], atol=1e-6)


@pytest.mark.parametrize("name", ["chair.mat", "chair/02.off"])
@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_a_truncated_mesh_is_named(cad, name, share):
    content = (cad / name).read_bytes()
    (cad / name).write_bytes(content[: int(share * len(content))].rpartition(b"\n")[0])
    with pytest.raises(InputError, match=name):
        read_meshes(cad)


@pytest.mark.parametrize("corners", [3, 4, 5, 8])
def test_polygons_become_triangles_that_cover_them(tmp_path, corners):
    angles = np.arange(corners) * 2 * np.pi / corners
    ring = [f"{np.cos(angle)} {np.sin(angle)} 0" for angle in angles]
    base = " ".join(map(str, [corners, *range(corners), 255, 0, 0]))  # a colour may follow
    (tmp_path / "a.off").write_text(
        "\n".join(["OFF # a fin", f"{corners + 1} 2 0", *ring, "0 0 1", base, f"3 0 1 {corners}"])
    )
    (mesh,) = read_meshes(tmp_path)
    first, second, third = mesh.vertices[mesh.faces[(mesh.faces < corners).all(1)].T]
    assert len(mesh.faces) == corners - 1
    assert np.cross(second - first, third - first)[:, 2].sum() == pytest.approx(corners * np.sin(angles[1]))


def test_meshes_are_rendered_again_only_when_they_or_the_cache_change(cad, tmp_path, monkeypatch, embree):
    rendered = []
    monkeypatch.setattr(reading, "render", lambda *arguments: rendered.append(1) or render(*arguments))
    first, second = read_pose(cad), read_pose(cad.parent)
    assert (len(first.train.images), len(first.test.images), len(rendered)) == (4, 1, 5)
    np.testing.assert_array_equal(first.test.images, second.test.images)

    (cached,) = (tmp_path / "cache").glob("*.npz")
    cached.write_bytes(cached.read_bytes()[:5000])
    np.testing.assert_array_equal(read_pose(cad).test.images, first.test.images)
    assert len(rendered) == 10

    shutil.copy(cad / "bottle/01.off", cad / "chair/01.off")
    read_pose(cad)
    assert len(rendered) == 15


def test_procedural_objects_are_distinct_and_say_what_they_are(embree):
    data = read_pose(None)
    assert (data.train.images.shape, data.test.turns.shape) == ((50, 2, 128, 128), (15, 2))
    assert len({fingerprint(*mesh) for mesh in procedural_objects()}) == 65
    assert "stand-in" in data.description
    assert "procedural" in data.description
    assert "--data.path" in data.description


def test_the_front_starts_towards_the_camera_and_turns_to_the_right(embree):
    front_heavy = join([box((-0.2, 0.2), (-1, -0.6), (0, 0.1)), box((0, 0.01), (0.99, 1), (0, 0.01))])
    images = render(front_heavy, np.array([0, 0.25, 0.5, 0.75]))
    rows, columns = np.array([np.argwhere(image > 150).mean(axis=0) for image in images]).T
    assert (rows.argmax(), columns.argmax(), rows.argmin(), columns.argmin()) == (0, 1, 2, 3)


def test_casting_only_near_the_object_changes_no_pixel(monkeypatch, embree):
    meshes, turns = procedural_objects()[::16], np.array([0.1, 0.7])
    windowed = [render(mesh, turns) for mesh in meshes]
    monkeypatch.setattr(rendering, "_window", lambda _: (slice(None), slice(None)))
    np.testing.assert_allclose(windowed, [render(mesh, turns) for mesh in meshes], atol=1)


def test_a_missing_ray_tracer_is_explained(monkeypatch):
    monkeypatch.setitem(sys.modules, "embreex.mesh_construction", None)
    with pytest.raises(FsregError, match="needs embreex"):
        read_pose(None)


def test_renders_match_mujoco_renders_of_a_real_mesh(real_data, embree):
    views = read_pose(real_data / "pose/rerendered").test
    sofa, images, turns = read_meshes(real_data / "pose/CAD/sofa.mat")[1], views.images[7, :8], views.turns[7, :8]
    errors = [np.abs(render(sofa, turns + shift) - images.astype(float)).mean() for shift in (0, -0.02, 0.02)]
    assert errors[0] < min(2.5, *errors[1:])
