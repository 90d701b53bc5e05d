"""FS-Mol's formats, split and score, on generated assays."""

import gzip
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

import fsreg
from fsreg.datamodules import FSMol
from fsreg.datamodules.sources import fsmol
from fsreg.datamodules.sources.download import Remote
from fsreg.errors import InputError
from tests.fake_samples import write_fsmol


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return write_fsmol(tmp_path_factory.mktemp("fsmol"))


@pytest.fixture
def published(tables, tmp_path):
    """The same assays as published, beside one of percentages and one that the benchmark does not list."""
    folder, listed = tmp_path / "published" / "fs-mol", {}
    for part in fsmol.PARTS:
        (folder / part).mkdir(parents=True)
        assays = dict(list(pd.read_csv(tables / f"fsmol_{part}.csv").groupby("task")))
        first = next(iter(assays.values()))
        assays[f"percent_{part}"] = first.assign(y=np.linspace(7.01, 9, len(first)))
        listed[part] = list(assays)
        for name, rows in (assays | {f"unlisted_{part}": first}).items():
            records = {"SMILES": rows.smiles, "Property": rows.active * 1.0, "RegressionProperty": 10 ** (9 - rows.y)}
            text = pd.DataFrame(records).astype(str).to_json(orient="records", lines=True)
            (folder / part / f"{name}.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    (folder.parent / "fsmol-0.1.json").write_text(json.dumps(listed))
    shutil.make_archive(str(folder), "tar", folder.parent, folder.name)
    return folder.parent


def assert_same_rows(found, tables):
    for part, rows in fsmol.read_fsmol(tables, download=False)[0].items():
        pd.testing.assert_frame_equal(found[part].reset_index(drop=True), rows.reset_index(drop=True))


@pytest.mark.parametrize("place", [".", "fs-mol.tar"])
def test_the_published_files_give_the_rows_of_the_tables(place, published, tables):
    assert_same_rows(fsmol.read_fsmol(published / place, download=False)[0], tables)


def test_the_source_says_when_the_list_of_assays_is_missing(published):
    parts, source = fsmol.read_fsmol(published / "fs-mol", download=False)
    assert "unlisted_test" in set(parts["test"].task)
    assert "all its assays" in source


def test_the_archive_and_its_list_are_downloaded(published, tables, tmp_path, monkeypatch):
    monkeypatch.setenv("FSREG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=published)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name in ("ARCHIVE", "ASSAY_LIST"):
            file = getattr(fsmol, name).filename
            monkeypatch.setattr(fsmol, name, Remote(f"http://127.0.0.1:{server.server_port}/{file}", file))
        parts, _ = fsmol.read_fsmol(None, download=True)
        server.shutdown()
    assert_same_rows(parts, tables)


def test_a_missing_part_or_damaged_file_is_named(published):
    shutil.rmtree(published / "fs-mol/valid")
    with pytest.raises(InputError, match="part 'valid'"):
        fsmol.read_fsmol(published, download=False)
    (published / "fs-mol/train/assay00.jsonl.gz").write_bytes(b"damaged")
    with pytest.raises(InputError, match="get it again"):
        fsmol.read_fsmol(published, download=False)


def test_supports_are_stratified_and_r2_is_against_their_mean(tables, tmp_path, no_figures):
    data, rows = FSMol(tables, test_tasks=4, validation_tasks=2), pd.read_csv(tables / "fsmol_test.csv")
    assert {name: scored.support for name, scored in data.splits.test.items()} == {"heldout": 16, "support_32": 32}
    assert data.splits.encoder.blocks[-1]["bins"] == pd.read_csv(tables / "fsmol_train.csv").task.nunique()
    run = fsreg.fit(fsreg.DKT(), data, max_steps=2, run_dir=tmp_path)
    model, scores = fsreg.load(run["checkpoint"]), []
    for batch in data.evaluation_batches("heldout"):
        for support, query in zip(batch.support.y, batch.query.y.where(batch.query.present, np.nan), strict=True):
            known, asked = rows[rows.y.isin(support.tolist())], rows[rows.y.isin(query.tolist())]
            assay = rows[rows.task == known.task.iloc[0]]
            assert sorted([*known.index, *asked.index]) == list(assay.index)
            assert known.active.sum() == round(16 * assay.active.mean())
            errors = model.predict(known, known.y, asked).mean.numpy() - asked.y
            scores.append(1 - (errors**2).sum() / ((asked.y - known.y.mean()) ** 2).sum())
    results = json.loads((tmp_path / "results.json").read_text())
    assert results["test"]["heldout"]["r2"]["mean"] == pytest.approx(np.mean(scores), abs=1e-5)
