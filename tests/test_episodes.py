"""Samplers, the stream of batches, and the separation of training from testing."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import fsreg
from fsreg.datamodules import EEG, QMUL, UCI, MixedSines, Nasdaq, Pose, Power, Sines
from fsreg.datamodules.augmentation import Augmentation
from fsreg.datamodules.base import seeded
from fsreg.datamodules.samplers import Groups, Windows


@given(
    sizes=st.lists(st.integers(1, 30) | st.just(5000), min_size=1, max_size=4),
    support=st.integers(0, 12),
    query=st.integers(1, 12),
)
def test_an_episode_is_distinct_rows_of_one_group(sizes, support, query):
    rows, owner = torch.arange(sum(sizes)), torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    episodes = Groups(rows[:, None], rows, sizes).draw(8, support, query, seeded(0), first=0)
    points = episodes.support.join(episodes.query)
    assert episodes.query.present.any(1).all()
    for group, y, present in zip(episodes.group, points.y, points.present, strict=True):
        chosen = y[present].tolist()
        assert len(set(chosen)) == len(chosen) == min(sizes[group], support + query)
        assert (owner[chosen] == group).all()


def test_windows_avoid_gaps():
    series = torch.arange(40.0).index_fill(0, torch.tensor([9, 25]), torch.nan)
    episodes = Windows(series, 10).draw(100, 5, 5, seeded(0))
    points = episodes.support.join(episodes.query)
    assert set((points.y - points.x[..., 0]).flatten().tolist()) == {*range(10, 16), *range(26, 31)}


def test_ranks_share_a_steps_batch_with_all_its_noise(fake_data):
    data = QMUL(
        fake_data / "qmul", size=16, min_support=1, augmentation=Augmentation(shift=0.1, mirror=True, erase=0.3)
    )
    whole, halves = data.training_batch(7), [data.training_batch(7, rank, 2) for rank in range(2)]
    for name in ("x", "y", "mask", "dither"):
        assert_close(torch.cat([getattr(half.support, name) for half in halves]), getattr(whole.support, name))
    assert not torch.equal(data.training_batch(8).support.y, whole.support.y)


def test_the_runs_seed_changes_training_only():
    first, second = Sines(), Sines()
    second.training_seed += 1
    assert not torch.equal(first.training_batch(0).query.y, second.training_batch(0).query.y)
    assert torch.equal(*(next(data.evaluation_batches("heldout")).query.y for data in (first, second)))
    validation, test = (next(first.evaluation_batches(name)).support.x for name in ("validation", "heldout"))
    assert not set(validation[:, 0, 0].tolist()) & set(test[:, 0, 0].tolist())


@pytest.mark.parametrize(("kind", "sign", "noise"), [(Sines, -1, 0.1), (MixedSines, 1, None)])
def test_sines_follow_their_protocol(kind, sign, noise):
    query = next(kind().evaluation_batches("out_of_range")).query
    x, y = query.x[..., 0], query.y
    assert (x.min().item(), x.max().item()) == pytest.approx((-5, 10), abs=0.02)
    basis = torch.stack([x.sin(), sign * x.cos()], -1)
    fitted = torch.linalg.lstsq(basis, y[..., None]).solution
    amplitude, phase = fitted.norm(dim=1)[:, 0], fitted[:, 1].atan2(fitted[:, 0])
    strong = amplitude > 1
    assert amplitude.max() < 5.2 and phase[strong].sin().min() > -0.15
    residual = (y - (basis @ fitted)[..., 0])[strong]
    expected = noise or 0.1 * (x + phase)[strong].square().mean().sqrt().item()
    assert residual.std().item() == pytest.approx(expected, rel=0.05)


def test_mirroring_negates_a_circular_target(fake_data):
    plain = Pose(fake_data / "pose", validation_objects=2).training_batch(0).query
    mirrored = (
        Pose(fake_data / "pose", validation_objects=2, augmentation=Augmentation(mirror=True)).training_batch(0).query
    )
    flipped = (mirrored.y != plain.y).any(1)
    assert 0 < flipped.sum() < len(flipped)
    assert_close(mirrored.y[flipped], 10 - plain.y[flipped])
    assert_close(mirrored.x, plain.x.flip(-1).where(flipped.view(-1, 1, 1, 1, 1), plain.x).float(), rtol=0, atol=0.01)


def test_erasing_paints_one_square_of_one_shade_on_each_image(fake_data):
    plain, erased = (
        QMUL(fake_data / "qmul", size=21, augmentation=Augmentation(erase=side)).training_batch(0).query.x.flatten(0, 2)
        for side in (None, 0.4)
    )
    for image, changed in zip(erased, erased != plain, strict=True):
        height, width = changed.any(1).sum(), changed.any(0).sum()
        assert 4 <= min(height, width) <= max(height, width) <= 8 and changed.sum() == height * width
        assert len(image[changed].unique()) == 1


@pytest.mark.parametrize("setting", [{"erase": 8}, {"erase": -0.3}, {"shift": torch.nan}, {"turn": 30}])
def test_an_augmentation_out_of_range_is_refused(setting):
    with pytest.raises(fsreg.InputError, match=f"{next(iter(setting))} must be from 0 to 1"):
        Augmentation(**setting)


def test_a_discrete_target_is_dequantised_by_one_step(fake_data):
    query = next(Power(fake_data / "power").evaluation_batches("heldout")).query
    assert torch.equal(query.y, query.y.round())
    assert (query.dither.min().item(), query.dither.max().item()) == pytest.approx((-0.5, 0.5), abs=0.01)


def drawn(data):
    """Many points of each split, as the model would get them."""
    batches = {"train": [data.training_batch(step) for step in range(30)]}
    batches |= {name: list(data.evaluation_batches(name)) for name in ("validation", *data.splits.test)}
    return {name: [episodes.support.join(episodes.query) for episodes in some] for name, some in batches.items()}


def targets(data):
    return {name: torch.cat([points.y.flatten() for points in some]) for name, some in drawn(data).items()}


def test_power_splits_share_no_day(monkeypatch):
    days = np.arange(160.0)[:, None].repeat(1440, 1)
    monkeypatch.setattr("fsreg.datamodules.power.read_power", lambda *args, **kwargs: days)
    data = Power()
    seen = {name: set(y.tolist()) for name, y in targets(data).items()}
    assert (seen["train"], seen["heldout"], seen["validation"]) == tuple(set(range(d, d + 50)) for d in (0, 50, 100))
    assert data.schema.y_mean == pytest.approx(24.5)


@pytest.mark.parametrize("kind", [Nasdaq, EEG])
def test_series_splits_share_no_time(kind, monkeypatch):
    monkeypatch.setattr(kind, "read_series", lambda self: [np.arange(1000.0), -np.arange(1.0, 500)])
    data = kind()
    y = targets(data)
    assert y["train"].max() < 600 <= y["validation"].min() and y["validation"].max() < 700 <= y["heldout"].min()
    assert y["out_of_range"].max() < 0
    assert data.schema.y_mean == pytest.approx(299.5)


def owners(data):
    """Each split's people or objects, whose number fills their images."""
    return {
        name: {v for points in some for v in points.x[..., 0, 0, 0].flatten().tolist()}
        for name, some in drawn(data).items()
    }


@pytest.mark.parametrize("narrow", [False, True])
def test_qmul_splits_share_no_person(narrow, monkeypatch):
    from fsreg.datamodules.qmul import TEST_PEOPLE, VALIDATION_PEOPLE

    names = [*TEST_PEOPLE, *VALIDATION_PEOPLE, "A", "B", "C"]
    faces = {name: np.full((7, 19, 6, 6), number, np.uint8) for number, name in enumerate(names)}
    for person in faces.values():
        person[..., 1, 1] = np.arange(19)
    monkeypatch.setattr("fsreg.datamodules.qmul.read_qmul", lambda *args, **kwargs: faces)
    data = QMUL(size=6, narrow=narrow)
    seen = owners(data)
    assert (seen["heldout"], seen["validation"], seen["train"]) == ({0, 1, 2, 3, 4}, {5, 6}, {7, 8, 9})
    widest = {name: max(points.x[..., 0, 1, 1].max() for points in some) for name, some in drawn(data).items()}
    assert widest == (
        {"train": 9, "validation": 9, "heldout": 9, "out_of_range": 18} if narrow else dict.fromkeys(seen, 18)
    )
    assert data.schema.x_mean[0] > 7


def test_pose_splits_share_no_object(monkeypatch):
    from fsreg.datamodules.sources.pose import PoseData, Views

    images, turns = np.arange(12, dtype=np.uint8).repeat(40 * 36).reshape(12, 40, 6, 6), torch.rand(12, 40).numpy()
    pose = PoseData(Views(images[:9], turns[:9]), Views(images[9:], turns[9:]), "numbered")
    monkeypatch.setattr("fsreg.datamodules.pose.read_pose", lambda *args, **kwargs: pose)
    data = Pose(validation_objects=3)
    seen = owners(data)
    assert seen["heldout"] == {9, 10, 11}
    assert sorted([*seen["train"], *seen["validation"]]) == list(range(9))
    assert data.schema.x_mean[0] == pytest.approx(np.mean(list(seen["train"])))


def test_folds_test_every_row_once_and_scale_by_their_own_training_rows(fake_data):
    folds = UCI("abalone", fake_data / "abalone", validation_fraction=0.2).folds()
    count = len(folds[0].rows.y)
    assert sorted(torch.cat([fold.divide()[2] for fold in folds]).tolist()) == list(range(count))
    for fold in folds:
        assert sorted(torch.cat(fold.divide()).tolist()) == list(range(count))
        assert fold.schema.y_mean == pytest.approx(fold.rows.y[fold.divide()[0]].mean().item())


def test_ranks_that_cannot_share_a_step_are_told_the_fix():
    with pytest.raises(fsreg.InputError, match="tasks_per_step to a multiple of 3"):
        Sines(tasks_per_step=16).check_ranks(3)
