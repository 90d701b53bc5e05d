"""Photo columns: the real pretrained encoder, others in folders, the cache, and the estimate from other tasks."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image

from fsreg.datamodules import ImageTable, Table
from fsreg.errors import InputError
from fsreg.inputs import pretrained
from fsreg.inputs.base import restore, store
from fsreg.inputs.pretrained import PretrainedEncoder
from fsreg.inputs.ridge import CrossFittedRidge, _fold_weights
from tests.fake_samples import write_dials


@pytest.fixture(scope="module")
def dials(tmp_path_factory):
    return write_dials(tmp_path_factory.mktemp("dials"), tasks=6, views=10)


def read(path, **options):
    data = ImageTable(path, task_column="task", **{"size": 56, "image_encoder": pretrained.DEFAULT_ENCODER} | options)
    data.hold_out_for(3)
    return data.splits


def rows_of(path):
    frame = pd.read_csv(path)
    return frame.assign(image=[str(path.parent / name) for name in frame.image])


def save_encoder(folder, kind="ViT"):
    config = {
        "ViT": transformers.ViTConfig(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, intermediate_size=16),
        "ResNet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
    }[kind]
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.ViTImageProcessor().save_pretrained(folder)
    return str(folder)


def test_the_real_encoder_tells_the_pose_of_an_unseen_object(dials):
    splits = read(dials)
    estimate, y = splits.table.x[:, 0], splits.table.y
    assert (estimate - y).abs().mean() < 0.5 * (y - y.mean()).abs().mean()
    stored = store(splits.encoder)["columns"][0]["encoder"]
    assert stored["source"] == "facebook/dinov2-small"
    assert len(stored["revision"]) == 40


def test_a_tasks_own_targets_never_reach_its_features(dials):
    frame = rows_of(dials)
    encoder = restore(store(read(dials).encoder))
    own = frame[frame.task == frame.task[0]]
    held_out, in_sample = (encoder.encode(rows)[:, [0, -1]] for rows in (own, own.drop(columns="task")))
    assert in_sample[:, 1].max() < 0.01 < 0.3 < held_out[:, 1].min()
    ridge = encoder.columns[0].ridge
    for weights, group in zip(ridge.weights, ridge.groups.unique(), strict=False):
        assert weights[ridge.groups == group].abs().max() < 1e-8 * weights.abs().max()


def test_the_weights_without_a_fold_are_those_of_a_fit_without_it():
    points, y, fold = torch.randn(12, 5).double(), torch.randn(12).double(), torch.arange(12) % 3
    covariance = points @ points.T + torch.eye(12)
    for index, weights in enumerate(_fold_weights(covariance.inverse(), y, fold)):
        kept = fold != index
        expected = torch.zeros_like(y).masked_scatter(
            kept, torch.linalg.solve(covariance[kept][:, kept], y[kept] - y[kept].mean())
        )
        torch.testing.assert_close(weights, expected)


def test_noise_is_not_learned_by_heart():
    embeddings, y, groups = torch.randn(400, 64) / 8, torch.randn(400).double(), torch.arange(400) % 40
    ridge = CrossFittedRidge.fit(embeddings, groups, y.numpy(), are_tasks=True)
    held_out, in_sample = (np.corrcoef(ridge.estimate(embeddings, g)[:, 0], y)[0, 1] for g in (groups, None))
    assert held_out < 0.25 < 0.35 < in_sample


@pytest.mark.parametrize("same_photos", [False, True])
def test_a_tasks_level_cannot_be_read_off_its_estimates(same_photos):
    groups, correlations = torch.arange(12).repeat_interleave(6), []
    for _ in range(30):
        own = 0.8 * torch.randn(12, 64)[groups] + 0.6 * torch.randn(72, 64)
        embeddings, y = (
            (own[:6].repeat(12, 1) if same_photos else own) / 8,
            torch.randn(12)[groups] + 0.1 * torch.randn(72),
        )
        ridge = CrossFittedRidge.fit(embeddings, groups, y.double().numpy(), are_tasks=True)
        correlations.append(np.corrcoef(ridge.estimate(embeddings, groups)[:, 0], y)[0, 1])
    assert abs(np.mean(correlations)) < 0.35


def test_the_cache_goes_by_content(dials, tmp_path, monkeypatch):
    first = read(dials)
    copy = shutil.copytree(dials.parent, tmp_path / "elsewhere") / dials.name
    Image.new("RGB", (30, 30), "red").save(rows_of(copy).image[7])
    embedded, embed = [], PretrainedEncoder.embed
    monkeypatch.setattr(PretrainedEncoder, "embed", lambda self, x: embedded.append(len(x)) or embed(self, x))
    changed = (first.encoder.encode(rows_of(copy)) != first.table.x).any(1)
    assert embedded == [1]
    assert changed.nonzero().tolist() == [[7]]


def test_paths_arrays_and_pillow_images_are_one_input(dials):
    encoder, paths = read(dials).encoder, rows_of(dials).image[:4]
    pictures = [Image.open(path).convert("RGB") for path in paths]
    expected = encoder.encode(paths.to_frame())
    for inputs in (paths.tolist(), pictures, np.stack(pictures)):
        torch.testing.assert_close(encoder.encode(inputs), expected, atol=0.05, rtol=0)
    assert encoder.encode(np.stack(pictures)[None]).shape == (1, *expected.shape)
    assert encoder.encode(paths.to_frame()[:0]).shape == (0, expected.shape[1])


@pytest.mark.parametrize("kind", ["ViT", "ResNet"])
def test_an_encoder_in_a_folder_serves_until_it_changes(kind, dials, tmp_path):
    encoder = read(dials, image_encoder=save_encoder(tmp_path / "net", kind)).encoder
    assert encoder.encode(rows_of(dials))[:, 1:-1].square().sum(1).mean() == pytest.approx(1, abs=0.4)
    save_encoder(tmp_path / "net", kind)
    pretrained._load.cache_clear()
    with pytest.raises(InputError, match="changed since training"):
        encoder.encode(np.zeros((1, 20, 20), np.uint8))


def test_a_missing_download_says_what_to_do(dials, tmp_path, monkeypatch):
    monkeypatch.setenv("FSREG_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"facebook/dinov2-small.*hf download.*--data\.image_encoder"):
        read(dials)


def test_a_single_task_keeps_a_photos_copies_on_one_side_and_out_of_its_estimate(dials, tmp_path):
    frame = rows_of(dials).drop(columns="task")
    copies = frame.assign(image=[shutil.copy(path, tmp_path) for path in frame.image])
    encoder = save_encoder(tmp_path / "net")
    table = Table.from_frame(pd.concat([frame, copies]), image_column="image", image_encoder=encoder).splits.table
    assert torch.equal(*table.training.chunk(2))
    assert table.x[table.training, -1].min() > 0.01
