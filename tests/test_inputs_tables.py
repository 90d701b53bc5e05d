"""What a table says is what the model gets: in training, support and query, from files and from Python."""

import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import fsreg
from fsreg.cli import run
from fsreg.datamodules import Arrays, Table
from fsreg.errors import InputError
from fsreg.inputs.constants import is_constant
from fsreg.inputs.table import TableEncoder
from fsreg.tables.formats import ParseOptions
from fsreg.tables.leaks import input_labels
from fsreg.tables.rows import labelled_rows, with_copies_found
from tests.helpers import perturb


def cells(seed=0, rows=60):
    random = np.random.default_rng(seed)
    columns = {"cell": 10**12 + np.arange(rows) % 10, "a": random.normal(5, 2, rows).round(3)}
    return pd.DataFrame(columns | {"b": random.normal(size=rows).round(3), "y": random.normal(50, 9, rows).round(2)})


def of_every_type(seed):
    random = np.random.default_rng(seed)
    return cells(seed).assign(
        day=pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 900, 60), "D"),
        age=pd.to_timedelta(random.integers(0, 500_000, 60), "s"),
        treated=random.random(60) < 0.5,
        kind=random.choice(["007", "a, b", 'the "best"', "é", ""], 60),
        count=np.where(random.random(60) < 0.2, np.nan, random.integers(0, 5000, 60)),
        share=[f"{value:.1f}%" for value in random.uniform(0, 100, 60)],
        lead=np.where(random.random(60) < 0.6, "<0.05", random.uniform(0.05, 1, 60).round(3).astype(str)),
    )


def untrained(data):
    torch.manual_seed(0)
    model = fsreg.DKT()
    model.build(data.schema)
    return perturb(model, 0.1)


def trained_on(frame, **options):
    return untrained(Table.from_frame(frame, task_column="cell", **options))


def command(model, folder, support, query, *flags):
    model.save(folder / "model.ckpt")
    files = [f"--support={support}", f"--query={query}", f"--output={folder}/out.csv"]
    run(["predict", f"--ckpt_path={folder}/model.ckpt", *files, *flags])
    return pd.read_csv(folder / "out.csv")


SAVERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "txt": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "xlsx": lambda frame, path: frame.astype({"age": str}).to_excel(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
}
CONTAINERS = [
    lambda frame: frame.convert_dtypes(),
    lambda frame: frame.astype({"cell": float, "treated": int, "kind": "category", "day": "datetime64[s]"}),
    lambda frame: frame.set_index("cell"),
    lambda frame: frame.to_dict("list"),
    lambda frame: frame.to_dict("records"),
    lambda frame: {name: column.to_numpy() for name, column in frame.items()},
    lambda frame: frame.to_records(index=False),
    pa.Table.from_pandas,
]


@pytest.mark.parametrize("seed", range(3))
def test_one_table_gives_the_same_predictions_in_every_form_and_column_order(tmp_path, seed):
    frame, random = of_every_type(seed), np.random.default_rng(seed)
    model, support, query = trained_on(frame), frame[:40], frame[40:].drop(columns="y")
    assert model.schema.encoder.column_names == list(frame.columns.drop(["cell", "y"]))
    expected = model.predict_table(support, query)[["mean", "std"]]

    def shuffled(table):
        return table[random.permutation(table.columns)]

    for suffix, save in SAVERS.items():
        paths = [tmp_path / f"{name}.{suffix}" for name in ("training", "support", "query")]
        for table, path in zip([frame, shuffled(support), shuffled(query)], paths, strict=True):
            save(table, path)
        for own in (model, untrained(Table(paths[0], task_column="cell"))):
            np.testing.assert_allclose(command(own, tmp_path, *paths[1:])[["mean", "std"]], expected, rtol=1e-6)
    for hold in CONTAINERS:
        result = trained_on(hold(frame)).predict_table(hold(shuffled(support)), hold(shuffled(query)))
        np.testing.assert_allclose(result[["mean", "std"]], expected, rtol=1e-6)
        one = support[support["cell"] == query["cell"].iloc[0]]
        alone = model.predict(hold(shuffled(one)), one["y"].to_numpy(), hold(shuffled(query[:1])))
        np.testing.assert_allclose(alone.mean, expected["mean"][:1], rtol=1e-5)


def test_the_choices_of_training_are_kept_in_the_checkpoint(tmp_path):
    frame = cells().assign(day=pd.date_range("2024-01-01", periods=60), b=np.arange(60) % 7 * 100 + 1000)
    written = frame.assign(b=frame["b"].map("{:,}".format).str.replace(",", "."), y=frame["y"].map("{} mAh".format))
    written["y"] = written["y"].str.replace(".", ",")
    written.to_csv(tmp_path / "t.tsv", sep="\t", decimal=",", date_format="%m/%d/%y", index=False)
    model = untrained(Table(tmp_path / "t.tsv", task_column="cell"))
    (tmp_path / "s.csv").write_text("a,b,day,y\n5,1.100,01/02/24,1.050 mAh\n")
    (tmp_path / "q.csv").write_text("a,b,day\n4,1.200,02/01/24\n")
    support, query = {"a": 5, "b": 1100, "day": "2024-01-02"}, {"a": 4, "b": 1200, "day": "2024-02-01"}
    result = command(model, tmp_path, tmp_path / "s.csv", tmp_path / "q.csv")
    np.testing.assert_allclose(result["mean"], model.predict(support, [1050.0], query).mean, rtol=1e-5)
    with pytest.raises(InputError, match="the training data has the unit 'mAh'"):
        model.predict(support, ["1 Ah"], query)


def test_the_sheet_and_the_encoding_can_be_named(tmp_path):
    frame = cells().rename(columns={"a": "dose µg"})
    frame.to_csv(tmp_path / "t.csv", encoding="cp1252", index=False)
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        frame[:30].to_excel(workbook, sheet_name="old")
        frame.to_excel(workbook, sheet_name="new")
    model = trained_on(frame)
    for name, option, value in [("t.csv", "encoding", "cp1252"), ("t.xlsx", "sheet", "new")]:
        path = tmp_path / name
        with pytest.raises(InputError, match=f"--data.{option}"):
            Table(path, task_column="cell").read()
        assert Table(path, task_column="cell", **{option: value}).schema.x_mean == model.schema.x_mean
        result = command(model, tmp_path, path, path, f"--{option}={value}")
        np.testing.assert_allclose(result["mean"], model.predict_table(frame, frame)["mean"], rtol=1e-6)


@pytest.mark.parametrize("role", ["training", "support", "query"])
@pytest.mark.parametrize(("line", "message"), [('7,1,1,50,"cracked', "a quote opens"), ("{} Total,,,,", "summary")])
def test_rows_neither_vanish_nor_appear(tmp_path, role, line, message):
    good, bad, frame = tmp_path / "good.csv", tmp_path / "bad.csv", cells().assign(note="ok")
    frame.to_csv(good, index=False)
    lines = good.read_text().splitlines()
    bad.write_text("\n".join([*lines[:30], line.format(frame["cell"][28]), *lines[30:]]))
    with pytest.raises(InputError, match=rf"bad\.csv, line 31.*{message}"):
        model = untrained(Table(bad if role == "training" else good, task_column="cell"))
        command(model, tmp_path, *((bad, good) if role == "support" else (good, bad)))
    assert not (tmp_path / "out.csv").exists()


def test_targets_and_masks_follow_the_index():
    model, one = trained_on(cells()), cells()[::10]
    mask, backwards = one["a"] != one["a"].max(), one[::-1]
    expected = model.predict(one[mask], one["y"][mask], one)
    for support in (backwards, {"a": backwards["a"], "b": one["b"]}, backwards.to_dict()):
        torch.testing.assert_close(model.predict(support, one["y"], one, mask=mask).mean, expected.mean)
    torch.testing.assert_close(expected.log_prob(backwards["y"]), expected.log_prob(one["y"].to_numpy()))
    torch.testing.assert_close(model.predict(one[mask], one["y"][mask], one.iloc[2]).mean, expected.mean[2:3])
    with pytest.raises(InputError, match="index of support_y"):
        model.predict(one, one["y"].reset_index(drop=True), one)


def test_a_masked_value_is_no_reading():
    model, x = untrained(Arrays(torch.rand(9, 5, 1), torch.rand(9, 5))), np.array([0.1, 0.5, 0.9])
    masked = np.ma.masked_equal([1.0, -9999, 3], -9999)
    torch.testing.assert_close(model.predict(x, masked, x).mean, model.predict(x[::2], [1.0, 3], x).mean)
    for inputs in (masked, [masked[:, None]], {"x0": masked}):
        with pytest.raises(InputError, match=r"(masked|non-finite) value"):
            model.predict(inputs)
    encoder = TableEncoder.fit(pd.DataFrame({"x": [1, None, 3]}))
    assert encoder.encode({"x": masked.astype(int)}).tolist() == [[1, 0], [2, 1], [3, 0]]


@pytest.mark.parametrize("values", [np.array(["2024-01-01"], "datetime64[ns]"), pd.to_timedelta([1], "s").to_series()])
def test_a_date_or_duration_is_never_a_bare_count_of_ticks(values):
    with pytest.raises(InputError, match="need a model of a table"):
        untrained(Arrays(torch.rand(9, 5, 1), torch.rand(9, 5))).predict(values)


def test_arrays_keep_the_names_and_the_index_of_frames():
    frame = cells()
    model = untrained(Arrays(frame[["a", "b"]], frame["y"][::-1], frame["cell"].sample(frac=1, random_state=0)))
    assert model.schema.y_mean == trained_on(frame).schema.y_mean
    torch.testing.assert_close(model.predict(frame[["b", "a"]]).mean, model.predict(frame[["a", "b"]].to_numpy()).mean)
    with pytest.raises(InputError, match="no column 'a'"):
        model.predict(frame[["a", "b"]].add_prefix("other "))


@pytest.mark.parametrize(
    "hold", [dict, lambda frame: frame.set_index("cell"), lambda frame: frame.rename(columns=str.upper)]
)
def test_a_support_of_several_tasks_is_refused_in_any_container(hold):
    model, frame = trained_on(cells()), cells()
    with pytest.raises(InputError, match="names 10 tasks"):
        model.adapt(hold(frame), frame["y"].to_numpy())
    one = frame[::10]
    assert model.predict(hold(one), one["y"].to_numpy(), hold(one.astype(float))).mean.shape == (6,)


def test_ids_too_large_for_a_float_are_refused():
    with pytest.raises(InputError, match="has lost digits"):
        trained_on(cells().astype({"cell": "float32"}))


def test_a_target_may_be_true_or_false_or_a_duration():
    frame = cells()
    for y, numbers in [(frame["y"] > 50, 1.0 * (frame["y"] > 50)), (pd.to_timedelta(frame["y"], "s"), frame["y"])]:
        model = trained_on(frame.assign(y=y))
        assert model.schema.y_mean == pytest.approx(trained_on(frame.assign(y=numbers)).schema.y_mean)
        means = [model.predict(frame[::10], labels[::10], frame[:1]).mean for labels in (y, numbers)]
        torch.testing.assert_close(*means)


@pytest.mark.parametrize(
    ("labels", "count"),
    [
        (["Control", "control", "CONTROL", "Lot 1", "lot 1"], 2),
        (["red", "red.", "blue"], 2),
        (["EU", "eu", "US"], 2),
        (["M"] * 30 + ["m", "F"], 2),
        (["c1ccccc1", "C1CCCCC1", "CCO"], 3),
        (["AA", "Aa", "aa"], 3),
        (["Co", "CO"], 2),
        (["mM", "MM"], 2),
    ],
)
def test_letter_case_is_folded_only_between_spellings_of_one_thing(labels, count):
    frame = pd.DataFrame({"x": labels})
    assert len(TableEncoder.fit(frame).encode(frame).unique(dim=0)) == count


def test_a_category_is_found_under_another_type_but_a_molecule_not_in_another_case():
    frame = pd.DataFrame({"ok": ["True", "False"], "lot": ["7", "8"], "site": ["", "Oslo"], "ring": ["C1CCCCC1", "O"]})
    encoder = TableEncoder.fit(frame, categorical=["ok", "lot"])
    encoded = encoder.encode({"ok": 1, "lot": "7.0", "site": "NA", "ring": "c1ccccc1"})
    assert encoded.tolist() == [[*encoder.encode(frame)[0, :-2].tolist(), 0, 0]]


@pytest.mark.parametrize(
    ("values", "constant"),
    [
        ([0.3, 0.1 + 0.2], True),
        ([0.3, float(np.float32(0.3))], True),
        ([0, 0.1 + 0.2 - 0.3, 1 - 0.9 - 0.1], True),
        ([1.1e-19, 2.3e-19], False),
        ([1e9, 1e9 + 0.001], False),
        ([20240101, 20240102], False),
    ],
)
def test_rounding_error_is_no_signal(values, constant):
    assert is_constant(np.array(values)) == constant
    frame = cells(rows=70).assign(b=np.resize(np.repeat(values, 10), 70))
    assert ("b" not in trained_on(frame).schema.encoder.column_names) == constant
    assert (Arrays(frame[["a", "b"]], frame["y"], frame["cell"]).schema.x_scale[1] == 0) == constant


@pytest.mark.parametrize("numbers", [np.arange(60), 1001 + np.random.default_rng(0).permutation(90)[:60]])
def test_a_row_number_is_no_input_unless_it_is_asked_for(numbers, caplog):
    frame = cells().sort_values("y").assign(entry=numbers)
    with caplog.at_level(logging.INFO):
        assert trained_on(frame).schema.encoder.column_names == ["a", "b"]
    assert "entry: not used, since it numbers the rows" in caplog.text
    assert Arrays(frame[["a", "entry"]], frame["y"]).schema.x_scale[1] == 0
    for table, options in [
        (frame, {"numeric": "entry"}),
        (frame, {"time_column": "entry"}),
        (frame.drop(columns=["a", "b"]), {}),
    ]:
        assert "entry" in trained_on(table, **options).schema.encoder.column_names


def test_a_test_row_has_no_copy_among_the_training_rows():
    frame = pd.concat([cells(rows=200)] * 2).drop(columns="cell")
    data = Table.from_frame(frame.assign(entry=range(400), name=[f"sample {row}" for row in range(400)]))
    episode = next(data.evaluation_batches("heldout"))
    known, tested = ({tuple(row) for row in part.x[0].tolist()} for part in (episode.support, episode.query))
    assert tested and not known & tested


def test_copies_of_a_task_share_a_side_and_copies_within_one_are_reported():
    frame = pd.concat([cells(), cells()[::10].assign(cell=1), cells()[1::10]])
    rows = labelled_rows(frame, targets=["y"], task_column="cell", options=ParseOptions())
    rows = with_copies_found(rows, input_labels(rows.frame[["a", "b"]], ParseOptions()), tasks=True)
    assert rows.unit.reshape(11, 6)[:, 0].tolist() == [0, *range(10)]
    assert "copies of another row of their task: 6" in rows.left_out[0]


def test_rows_that_agree_by_chance_are_not_copies():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"cell": np.arange(600) % 3, "x": random.integers(0, 4, 600), "y": random.poisson(2, 600)})
    rows = labelled_rows(frame, targets=["y"], task_column="cell", options=ParseOptions())
    inputs = input_labels(rows.frame[["x"]], ParseOptions())
    assert len(with_copies_found(rows, inputs, tasks=True).y) == 600
    assert len(set(with_copies_found(rows, inputs, tasks=False).unit)) == 600
