import numpy as np
import pandas as pd
import pytest
import torch
from PIL import ExifTags, Image

import fsreg
from fsreg.datamodules import Table
from fsreg.inputs import Images, Vectors


def test_a_frames_columns_are_matched_by_name_in_any_case_and_order():
    encoder = Vectors(["longitude", "latitude"])
    assert encoder.encode(pd.DataFrame({"Latitude": [1.0], "Longitude": [2.0]})).tolist() == [[2.0, 1.0]]
    with pytest.raises(fsreg.InputError, match="no column 'longitude'"):
        encoder.encode(pd.DataFrame({"latitude": [1.0], "lon": [2.0]}))


def test_arrays_paths_and_pictures_of_several_sizes_encode_alike(tmp_path):
    encoder, pixels = Images(1, [8, 8]), np.random.default_rng(0).integers(0, 255, (16, 16, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "picture.png")
    expected = encoder.encode(pixels[None])
    assert expected.shape == (1, 1, 8, 8)
    assert torch.equal(encoder.encode([pixels, pixels[:9]])[:1], expected)
    torch.testing.assert_close(encoder.encode(tmp_path / "picture.png"), expected, rtol=0, atol=1)


@pytest.mark.parametrize("shape", [(2, 20, 20, 4), (2, 20, 20, 1), (2, 3, 20, 20), (20, 20)])
def test_other_image_layouts_are_refused(shape):
    with pytest.raises(fsreg.InputError, match="uint8 arrays"):
        Images(1, [8, 8]).encode(np.zeros(shape, np.uint8))


@pytest.fixture
def frame():
    numbers = np.random.default_rng(0).normal(size=(2, 2000))
    return pd.DataFrame({"cell": np.arange(2000) // 5 + 1000, "x": numbers[0], "y": np.arange(2000) + numbers[1]})


def test_a_frame_of_several_tasks_is_not_pooled_into_one(frame):
    model = fsreg.DKT()
    model.build(Table.from_frame(frame, task_column="cell").schema)
    assert model.predict(frame[:3], frame.y[:3], {"x": 0.5}).mean.shape == (1,)
    for support, query in ((frame[:7], frame[:1]), (frame[:3], frame[7:9])):
        with pytest.raises(fsreg.InputError, match="'cell' names 2 tasks"):
            model.predict(support, support.y, query)


def test_a_few_scored_tasks_are_drawn_from_all_the_held_out_ones(frame):
    query = next(Table.from_frame(frame, task_column="cell", test_tasks=15).evaluation_batches("heldout")).query
    assert query.y.max() > 1300


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("grey", [0, 255])
def test_a_shape_on_a_clear_background_shows(tmp_path, mode, grey):
    pixels = np.full((8, 8, 4), grey, np.uint8)
    pixels[:3, :, 3], pixels[3:, :, 3] = 255, 0
    picture = Image.fromarray(pixels).convert(mode)
    picture.save(tmp_path / "a.png")
    for given in (tmp_path / "a.png", picture):
        assert Images(3, [8, 8]).encode(given)[0, 1, :, 0].tolist() == [grey] * 3 + [128] * 5


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_pictures_keep_their_contrast(tmp_path, name):
    ramp, encoder = np.arange(256, dtype=np.uint16).reshape(16, 16), Images(1, [16, 16])
    Image.fromarray(257 * ramp).save(tmp_path / name)
    np.testing.assert_array_equal(encoder.encode(tmp_path / name)[0, 0], ramp)
    Image.fromarray(29_000 + 3 * ramp).save(tmp_path / name)
    encoder.fit_range([tmp_path / name])
    np.testing.assert_array_equal(encoder.encode(tmp_path / name)[0, 0], ramp)
    with pytest.raises(fsreg.InputError, match="more than 8 bits"):
        encoder.encode(ramp[None].astype(np.uint8))


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_large_photo_is_shrunk_early_and_stands_upright(tmp_path, name, monkeypatch):
    photo, exif = Image.radial_gradient("L").crop((0, 0, 200, 150)).resize((2800, 2100)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.save(tmp_path / name, exif=exif)
    encoder, sizes, fit = Images(1, [16, 16]), [], Images._fit
    expected = encoder.encode(np.rot90(np.asarray(photo), -1)[None])
    monkeypatch.setattr(Images, "_fit", lambda self, pixels: sizes.append(pixels.numel()) or fit(self, pixels))
    torch.testing.assert_close(encoder.encode(tmp_path / name), expected, rtol=0, atol=1)
    assert sizes[0] < 10**6
