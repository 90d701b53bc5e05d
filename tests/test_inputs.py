import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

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
