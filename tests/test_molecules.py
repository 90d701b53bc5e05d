"""Molecule columns: their features, cache and errors, and what other tasks measured."""

import numpy as np
import pandas as pd
import pytest
import torch
from rdkit import Chem
from rdkit.Chem import rdFingerprintGenerator

from fsreg.datamodules import Table
from fsreg.errors import InputError
from fsreg.inputs.base import restore, store
from fsreg.inputs.molecules import MoleculeColumn
from fsreg.nn.blocks import level_score, unpack
from fsreg.nn.tanimoto import Tanimoto, sparse_tanimoto
from fsreg.tables import smiles
from fsreg.tables.formats import ParseOptions
from tests.fake_samples import MOLECULES, assays

ORDINARY = len(smiles.DESCRIPTORS)


def encode(*texts):
    return MoleculeColumn("smiles").encode(pd.Series(texts, name="smiles"), ParseOptions())


def table(frame, **options):
    data = Table.from_frame(frame, task_column="task", smiles_column="smiles", **options)
    data.hold_out_for(3)
    return data


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FSREG_CACHE", str(tmp_path / "cache"))


def test_the_sparse_kernel_is_the_dense_one_on_rdkits_counts():
    texts = MOLECULES[::13]
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=smiles.BINS, includeChirality=True)
    dense = torch.tensor(np.sqrt([morgan.GetCountFingerprintAsNumPy(Chem.MolFromSmiles(text)) for text in texts]))
    kernel, packed = Tanimoto(), encode(*texts)[:, ORDINARY:]
    kernel.build(smiles.BINS)
    a, b = torch.tensor([[0, 1, 2], [3, 4, 5]]), torch.tensor([[6, 0, 7, 8], [9, 5, 1, 2]])
    torch.testing.assert_close(sparse_tanimoto(packed[a], packed[b], smiles.BINS), kernel(dense[a], dense[b]))


def test_tanimoto_on_bits_is_the_intersection_over_the_union():
    bits, kernel = torch.rand(30, 12) < 0.3, Tanimoto()
    bits[0] = False
    kernel.build(12)
    expected = ((bits[:, None] & bits).sum(-1).double() / (bits[:, None] | bits).sum(-1)).nan_to_num(1)
    torch.testing.assert_close(matrix := kernel(bits.double(), bits.double()), expected)
    torch.testing.assert_close(kernel.diagonal(bits.double()), matrix.diagonal())


def test_spellings_of_a_molecule_are_one_input_and_mirror_images_are_two():
    for text in ("C[C@H](N)C(=O)Oc1ccccc1", "C/C=C/c1cc[nH]c1", MOLECULES[77]):
        molecule = Chem.MolFromSmiles(text)
        spellings = [*Chem.MolToRandomSmilesVect(molecule, 8, 1), Chem.MolToSmiles(molecule, kekuleSmiles=True)]
        assert len(encode(*spellings, f" {text} ").unique(dim=0)) == 1
    assert len(encode("C[C@H](N)C(=O)O", "C[C@@H](N)C(=O)O").unique(dim=0)) == 2


def test_a_molecule_with_more_substructures_than_slots_stays_like_its_analogue():
    peptide = Chem.MolToSmiles(Chem.MolFromSequence("ACDEFGHIKLMNPQRSTVWY"))
    x = encode(peptide, f"C{peptide}", "CCO")[None, :, ORDINARY:]
    assert (x[0, 0] > 0).all()
    assert sparse_tanimoto(x, x, smiles.BINS)[0, 0].tolist() == pytest.approx([1, 0.93, 0.03], abs=0.07)


def test_each_distinct_string_is_featurised_once_on_any_number_of_cores(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr("fsreg.inputs.molecules.featurize", lambda new: asked.append(new) or smiles.featurize(new))
    first, second = encode("CCO", "CCN", "CCO"), encode("CCC", "CCN")
    assert asked == [["CCO", "CCN"], ["CCC"]]
    assert torch.equal(first[1], second[1])
    alone = list(smiles.featurize(MOLECULES[:12]))
    monkeypatch.setattr(smiles, "_AT_ONCE", 2)
    assert list(smiles.featurize(MOLECULES[:12])) == alone


def test_a_damaged_cache_is_named(tmp_path):
    encode("CCO")
    (path,) = (tmp_path / "cache").glob("*.sqlite")
    path.write_bytes(b"damaged" * 1000)
    with pytest.raises(InputError, match=f"{path.name}.*Delete it"):
        encode("CCO")


@pytest.mark.parametrize("cell", ["c1ccccc", "C(C)(C)(C)(C)C", "C C", "", "CCO–", "C" * 2001])
def test_a_bad_smiles_is_reported_with_its_line(cell, tmp_path):
    frame = assays(4, 6)
    frame.loc[9, "smiles"] = cell
    frame.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"t\.csv, line 11, column 'smiles'.*(not a SMILES|longer than 2,000)"):
        Table(tmp_path / "t.csv", task_column="task", smiles_column="smiles").read()


def test_an_undeclared_column_of_smiles_gets_a_hint(caplog):
    frame = assays(4, 20).assign(dose=np.random.default_rng(0).random(80), lab=["north", "Oslo", "Bonn", "USA"] * 20)
    Table.from_frame(frame, task_column="task").read()
    assert [record.args for record in caplog.records if "seems" in record.msg] == [
        ("smiles", "SMILES", "smiles_column")
    ]


def measured(encoder, rows):
    """What each row is told of the tasks, `(rows, tasks)`."""
    block = encoder.blocks[-1]
    bins, levels = unpack(encoder.encode(rows)[:, -block["width"] :])
    return torch.zeros(len(rows), block["bins"]).scatter_add(1, bins, level_score(levels))


def test_a_row_is_told_what_other_tasks_measured_and_never_what_its_own_or_a_copy_did():
    sizes = {"a": 9, "b": 8, "c": 4}
    frame = pd.concat(pd.DataFrame({"task": name, "smiles": MOLECULES[:size]}) for name, size in sizes.items())
    frame["y"] = np.random.default_rng(0).normal(size=len(frame))
    copy = frame[frame.task == "c"].assign(task="copy of c")
    encoder = restore(store(table(pd.concat([frame, copy])).splits.encoder))
    first = frame[frame.task == "a"]
    scores = torch.tensor(((first.y - first.y.mean()) / first.y.std(ddof=0)).to_numpy()).float()
    for rows in (first.assign(task="new"), first.drop(columns="task")):
        torch.testing.assert_close(measured(encoder, rows)[:, 0], scores, atol=0.06, rtol=0)
    assert measured(encoder, first).any(0).tolist() == [False, True, True]
    assert measured(encoder, copy).any(0).tolist() == [True, True, False]
    assert not measured(encoder, first.assign(smiles=MOLECULES[-1])).any()


def test_held_out_tasks_are_not_among_the_measurements():
    frame = assays(10, 12)
    splits = Table.from_frame(frame, task_column="task", smiles_column="smiles").splits
    assert splits.encoder.blocks[-1]["bins"] == len(splits.table.task[splits.table.training].unique()) == 8


def test_molecules_mix_with_numbers_and_categories():
    frame = assays(4, 20).assign(dose=np.random.default_rng(0).random(80), lab=["north", "south"] * 40)
    data = table(frame)
    x, schema = data.splits.table.x, data.schema
    assert schema.encoder.names[ORDINARY:] == ["dose", "lab = north", "lab = south"]
    assert x[:, ORDINARY].tolist() == frame.dose.tolist()
    assert torch.equal(x[:, ORDINARY + 3 :][:, : smiles.SLOTS], encode(*frame.smiles)[:, ORDINARY:].double())
    assert len(schema.x_mean) + sum(block["width"] for block in schema.blocks) == schema.shape[0]
