"""The GP on photos' and molecules' blocks: its algebra, what it learns, and whole runs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import fsreg
from fsreg.cli import run
from fsreg.datamodules import Table
from fsreg.episodes import Points
from fsreg.nn import block_gp
from fsreg.nn.block_gp import BlockGP
from fsreg.nn.blocks import Block, pack, score_level
from fsreg.nn.gp import GaussianProcess
from fsreg.nn.kernels import RBF
from fsreg.runs.folder import RunFolder
from tests.fake_samples import MOLECULES, assays, write_dials
from tests.helpers import QUICK, SEED, TRAIN, perturb, run_process

pytestmark = pytest.mark.filterwarnings("ignore::fsreg.errors.CautionWarning")

BLOCKS = [
    Block(kind="fingerprint", width=6, bins=24),
    Block(kind="measurements", width=3, bins=9),
    Block(kind="embedding", width=4, bins=0),
]


@pytest.fixture
def gp():
    gp = BlockGP(GaussianProcess(RBF(), None, "linear", "constant", modulation=True, robust=True), BLOCKS)
    gp.build([3])
    return perturb(gp).requires_grad_(False)


def points(tasks, count):
    """Features with their excess over the training range, blocks, and targets."""
    bins = [torch.rand(tasks, count, block["bins"]).argsort()[..., : block["width"]] for block in BLOCKS[:2]]
    levels = [torch.randint(1, 4, bins[0].shape), score_level(torch.randn(bins[1].shape)) * (bins[1] % 3 > 0)]
    h = torch.cat([torch.randn(tasks, count, 3), 0.1 * torch.randn(tasks, count, 2).relu()], -1).double()
    blocks = torch.cat([*map(pack, bins, levels), torch.randn(tasks, count, 4) / 2], -1)
    return h, blocks, 0.5 * torch.randn(tasks, count, 1).double()


def test_the_posterior_is_the_gaussian_conditional_of_the_adapted_prior(gp):
    h, blocks, z = points(1, 12)
    posterior = gp.condition(h[:, :7], z[:, :7], None, blocks[:, :7])
    mean, variance = gp.marginals(posterior, h[:, 7:], blocks[:, 7:])
    rows = gp._rows(posterior, h, blocks, gp._compare(blocks, blocks[:, :7]))
    prior, level = gp._prior(posterior["variances"], rows, gp._compare(blocks, blocks))[0], gp._mean(posterior, rows)[0]
    weights = torch.linalg.solve(prior[:7, :7], prior[:7, 7:])
    expected = (prior[7:, 7:] - prior[7:, :7] @ weights) * posterior["task_scale"]
    assert torch.linalg.eigvalsh(prior).min() > 0
    assert_close(mean[0, :, 0], level[7:] + (z[0, :7, 0] - level[:7]) @ weights)
    assert_close(variance[0], expected.diagonal())
    assert_close(gp.joint_covariance(posterior, h[:, 7:], blocks[:, 7:])[0], expected)


@pytest.mark.parametrize("most_weighed", [4, 256])
def test_a_task_depends_on_neither_padding_nor_other_tasks(gp, most_weighed, monkeypatch):
    monkeypatch.setattr(block_gp, "_MOST_WEIGHED", most_weighed)
    (h, blocks, z), sizes = points(3, 14), [9, 5, 0]
    together = gp(h, z[:, :9, 0], torch.arange(9) < torch.tensor(sizes)[:, None], blocks)
    for task, size in enumerate(sizes):
        own = task, [*range(size), *range(9, 14)]
        alone = gp(h[own][None], z[None, task, :size, 0], None, blocks[own][None])
        assert_close(torch.stack(together)[:, task], torch.stack(alone)[:, 0])


def fit(frame, folder, steps, **options):
    data = Table.from_frame(frame, task_column="task", support=20, test_tasks=8, validation_tasks=8, **options)
    quiet = {"logger": False, "enable_progress_bar": False}
    return fsreg.load(
        fsreg.fit("molecules_nggp", data, max_steps=steps, seed=SEED, run_dir=folder, **quiet)["checkpoint"]
    )


@pytest.fixture(scope="module")
def rows():
    """Pairs of assays on the same molecules, whose targets nearly agree."""
    first = assays(12, 60)
    second = first.assign(task=first.task + "b", y=first.y + 1 + np.random.default_rng(1).normal(0, 0.1, len(first)))
    return pd.concat([first, second])


@pytest.fixture(scope="module")
def model(rows, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fsreg.callbacks.figures.FigureCallback._publish", lambda *args: None)
        return fit(rows[rows.task != "assay00b"], tmp_path_factory.mktemp("run"), 60)


def error(model, rows, support=20):
    """The squared error over that of the support's mean."""
    known, asked = rows[:support], rows[support:]
    errors = model.predict(known, known.y, asked).mean.numpy() - asked.y
    return (errors**2).mean() / ((asked.y - known.y.mean()) ** 2).mean()


def test_a_new_assay_is_learned_from_its_support_and_from_a_related_assay(model, rows):
    unrelated = assays(6, 80, seed=5).assign(task=lambda frame: "new " + frame.task)
    assert np.mean([error(model, assay, 40) for _, assay in unrelated.groupby("task")]) < 0.65
    assert error(model, rows[rows.task == "assay00b"]) < 0.2


def test_molecules_that_a_related_assay_lacks_are_less_certain(model, rows):
    assay = rows[rows.task == "assay00b"]
    unmeasured = pd.DataFrame({"smiles": sorted(set(MOLECULES) - set(assay.smiles))})
    adapted = model.adapt(assay[:20], assay.y[:20])
    assert adapted.predict(unmeasured).std.median() > 1.3 * adapted.predict(assay[20:]).std.median()


def test_a_typo_in_the_support_is_left_out_and_named(model, rows):
    known, asked = rows[rows.task == "assay00b"][:20], rows[rows.task == "assay00b"][20:]
    mistyped = model.predict(known, known.y.where(known.index != 3, 100 * known.y), asked)
    assert_close(mistyped.mean, model.predict(known.drop(3), known.y.drop(3), asked).mean, atol=0.02, rtol=0)
    assert "gross error in row 3" in mistyped.caution[0]


def test_a_limit_in_the_support_counts_as_a_value_past_it(model, rows):
    known = rows[rows.task == "assay03"][:30]
    limit = round(known.y.median(), 2)
    low, floored = known[known.y < limit], known.y.clip(lower=limit)
    as_limits = model.predict(known, floored.astype(str).where(known.y >= limit, f"<{limit}"), low).mean.mean()
    assert as_limits < min(limit, model.predict(known, floored, low).mean.mean() - 0.1)


def test_a_molecule_far_from_training_gets_a_caution_and_a_wider_interval(model, rows):
    known = rows[:20]
    prediction = model.predict(known, known.y, [MOLECULES[50], "C" * 60])
    assert prediction.caution.tolist() == ["", "smiles is unlike those in training"]
    assert prediction.std[1] > 2 * prediction.std[0]


def test_weights_serve_with_or_without_measurements(gp):
    lone = BlockGP(GaussianProcess(RBF(), None, "linear", "constant", modulation=True, robust=True), BLOCKS[:1])
    lone.build([3])
    lone.load_state_dict(gp.state_dict())
    assert_close(lone.state_dict(), gp.state_dict())


def test_a_model_that_reads_no_blocks_gets_the_ordinary_features(rows):
    data, model = Table.from_frame(rows, task_column="task", smiles_column="smiles"), fsreg.CNP()
    model.build(data.schema)
    x = data.splits.table.x[None, :5]
    support = Points(x, torch.randn(1, 5))
    blanked = replace(support, x=x * (torch.arange(x.shape[-1]) < len(data.schema.x_mean)))
    assert_close(*(model.condition(one).distribution(one.x).mean for one in (support, blanked)))


def test_two_ranks_train_on_two_targets_with_limits(rows, tmp_path):
    frame = rows[:300].assign(other=lambda frame: (-frame.y).round(2).astype(str).where(frame.y < 7, "<-7"))
    frame.to_csv(tmp_path / "t.csv", index=False)
    (tmp_path / "two.yaml").write_text("{extends: molecules_nggp, data: {init_args: {target: [y, other]}}}")
    data = [f"--data.path={tmp_path}/t.csv", "--data.task_column=task", "--data.support=6"]
    ranks = ["--trainer.accelerator=cpu", "--trainer.devices=2", "--trainer.max_steps=3", "--trainer.logger=false"]
    run_process(*TRAIN, "fit", f"--config={tmp_path}/two.yaml", f"--run_dir={tmp_path}/run", *data, *ranks, *QUICK)
    scores = RunFolder(tmp_path / "run").read_results()["test"]
    assert 0 < scores["heldout other"]["crps"]["mean"] < 2 * frame.y.std()


@pytest.mark.parametrize("config", ["images_nggp", "images_dkt"])
def test_photos_molecules_and_numbers_train_and_predict_together(config, tmp_path):
    path, folder = write_dials(tmp_path, tasks=4, views=6), RunFolder(tmp_path / "run")
    frame = pd.read_csv(path).assign(ink=MOLECULES[:12] * 2, heat=np.random.default_rng(0).random(24))
    frame.to_csv(path, index=False)
    data = [f"--data.path={path}", "--data.size=28", "--data.smiles_column=ink"]
    data += ["--data.task_column=task"] if config == "images_nggp" else ["--data.ignore=[task]"]
    run(["fit", f"--config={config}", f"--run_dir={folder.path}", *data, *QUICK, "--trainer.max_steps=2"])
    assert set(folder.read_results()["insights"]["importance"]) == {"image", "ink", "heat"}
    run(["predict", f"--ckpt_path={folder.best}", f"--support={path}", f"--query={path}", f"--output={tmp_path}/o.csv"])
    assert pd.read_csv(tmp_path / "o.csv").eval("q05 < q95").all()
