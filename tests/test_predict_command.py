import sys

import numpy as np
import pandas as pd
import pytest
import torch

import fsreg
from fsreg.cli import run
from fsreg.datamodules import Sines, Table
from fsreg.errors import InputError
from fsreg.nn import gp
from tests.helpers import ROOT, perturb, run_process

TASKS = ["007", "7", "NA", "=A1", "one", "new"]


def rows(sizes, seed=0):
    random = np.random.default_rng(seed)
    count = sum(sizes)
    days = pd.Timestamp("2024-01-13") + pd.to_timedelta(random.integers(0, 15, count), "D")
    columns = {"cell": np.repeat(TASKS, sizes), "load": random.normal(size=count).round(4), "day": days}
    columns |= {"kind": random.choice(["a", "b"], count), "y": random.normal(50, 9, count).round(4)}
    return pd.DataFrame(columns).sample(frac=1, random_state=seed)


SUPPORT, QUERY = rows([9, 8, 30, 2, 1, 0], 1), rows([5, 5, 1, 40, 3, 4], 2).drop(columns="y")


def untrained(model, data):
    model.build(data.schema)
    return perturb(model, 0.1)


@pytest.fixture
def model():
    return untrained(fsreg.NGGP(), Table.from_frame(rows([10] * 6), task_column="cell"))


@pytest.fixture
def predict(tmp_path, model):
    def command(*arguments, support=SUPPORT, query=QUERY, model=model, **saving):
        model.save(tmp_path / "model.ckpt")
        files = [f"--ckpt_path={tmp_path}/model.ckpt", f"--output={tmp_path}/out.csv"]
        for role, frame in {"support": support, "query": query}.items():
            if frame is not None:
                frame.to_csv(tmp_path / f"{role}.csv", index=False, **saving)
                files.append(f"--{role}={tmp_path}/{role}.csv")
        run(["predict", *files, *arguments])
        return pd.read_csv(tmp_path / "out.csv", dtype={"cell": str}, keep_default_na=False)

    return command


@pytest.mark.parametrize("small_blocks", [False, True])
def test_each_row_gets_what_python_gives_for_its_task_alone(predict, model, monkeypatch, caplog, small_blocks):
    if small_blocks:
        monkeypatch.setattr("fsreg.tables.reading.CHUNK_CELLS", 32)
        monkeypatch.setattr("fsreg.pieces.NUMBERS_AT_ONCE", 20)
    output = predict()
    assert list(output) == [*QUERY, "mean", "std", "median", "q05", "q95", "caution"]
    assert output["cell"].tolist() == QUERY["cell"].replace("=A1", "'=A1").tolist()
    for task, positions in QUERY.groupby("cell").indices.items():
        support = SUPPORT[SUPPORT["cell"] == task]
        adapted = model.adapt(support, support["y"]) if len(support) else model.adapt()
        distribution = adapted.predict(QUERY.iloc[positions])
        expected = torch.stack(
            [
                distribution.mean,
                distribution.std,
                distribution.median,
                distribution.quantile(0.05),
                distribution.quantile(0.95),
            ],
            1,
        )
        np.testing.assert_allclose(output.iloc[positions, -6:-1], expected, rtol=1e-4)
    assert output["caution"].str.contains("its task has no support").sum() == 4


def test_python_gives_the_commands_table_with_any_quantiles(predict, model):
    result = model.predict_table(SUPPORT, QUERY, quantiles=[0.025, 0.95])
    pd.testing.assert_frame_equal(result[list(QUERY)], QUERY)
    assert list(result)[-3:-1] == ["q02.5", "q95"]
    np.testing.assert_allclose(result[["mean", "q95"]], predict()[["mean", "q95"]], rtol=1e-6)


def test_one_process_never_imports_lightning(predict, tmp_path):
    predict()
    files = [f"--{role}={tmp_path}/{role}.csv" for role in ("support", "query", "output")]
    arguments = ["predict", f"--ckpt_path={tmp_path}/model.ckpt", f"--plot={tmp_path}/plot.png", *files]
    script = f"import sys, fsreg.cli; fsreg.cli.run({arguments}); print('lightning' in sys.modules)"
    assert run_process(sys.executable, "-c", script, cwd=ROOT) == "False\n"


def test_parquet_holds_the_chosen_quantiles_and_one_line_counts_the_cautions(predict, model, tmp_path, caplog):
    query = QUERY.assign(load=QUERY["load"].clip(-1, 1).where(QUERY["cell"] != "one", 40))
    predict(query=query)
    assert caplog.text.count("Caution for") == 1
    predict(f"--output={tmp_path}/out.parquet", "--quantiles", "0.1", "0.9", query=query)
    written, expected = (
        pd.read_parquet(tmp_path / "out.parquet"),
        model.predict_table(SUPPORT, query, quantiles=[0.1, 0.9]),
    )
    assert written["cell"].tolist() == query["cell"].tolist()
    assert written["caution"].str.contains("load is above").tolist() == (query["cell"] == "one").tolist()
    np.testing.assert_allclose(written[["q10", "q90"]], expected[["q10", "q90"]], rtol=1e-6)


def test_a_long_query_of_one_task_costs_one_factorisation(predict, monkeypatch):
    calls, factorize = [], gp.factorize
    monkeypatch.setattr(gp, "factorize", lambda *arguments: calls.append(1) or factorize(*arguments))
    monkeypatch.setattr("fsreg.pieces.NUMBERS_AT_ONCE", 1)
    assert len(predict(support=SUPPORT.drop(columns="cell"), query=QUERY.drop(columns="cell"))) == len(QUERY)
    assert len(calls) == 1


def test_another_saving_gives_the_same_predictions(predict):
    support, query = (frame.iloc[:, ::-1].rename(columns=lambda name: f" {name.upper()}") for frame in (SUPPORT, QUERY))
    other = predict(support=support, query=query, sep=";", decimal=",", date_format="%d.%m.%Y", encoding="utf-8-sig")
    pd.testing.assert_frame_equal(other.iloc[:, -6:], predict().iloc[:, -6:])


def test_no_support_file_and_one_with_no_rows_both_give_the_prior(predict, model):
    for support in (None, SUPPORT.head(0)):
        np.testing.assert_allclose(predict(support=support)["mean"], model.predict(QUERY).mean, rtol=1e-5)


def test_a_model_of_other_data_reads_its_columns_by_name(predict):
    model = untrained(fsreg.DKT(), Sines())
    support = pd.DataFrame({"task": ["a", "a", "b"], "x": [0.0, 1, 2], "y": [1.0, 2, 3]})
    output = predict(model=model, support=support, query=pd.DataFrame({"X": [0.5], "task": "a"}))
    np.testing.assert_allclose(output["mean"], model.predict([0.0, 1], [1.0, 2], [0.5]).mean, rtol=1e-5)


def test_a_model_with_no_uncertainty_writes_none(predict, tmp_path):
    model = untrained(fsreg.SupportMean(), Table.from_frame(SUPPORT, task_column="cell"))
    output = predict(f"--plot={tmp_path}/plot.png", model=model)
    assert list(output)[-4:] == ["kind", "mean", "median", "caution"]
    np.testing.assert_allclose(output.query("cell == 'NA'")["mean"], SUPPORT.query("cell == 'NA'")["y"].mean())


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"query": QUERY.drop(columns="load")}, "query.csv has no column 'load'"),
        ({"query": QUERY.drop(columns="cell")}, "query.csv has no column 'cell'"),
        ({"query": QUERY.head(0)}, "has a header and no rows"),
        ({"query": QUERY.assign(load=np.nan)}, "line 2, column 'load' has no value"),
        ({"query": QUERY.assign(load=1e300)}, "has no finite prediction"),
        ({"query": QUERY.assign(cell="")}, "names no task"),
        ({"query": QUERY.assign(cell="ONE")}, "'ONE' has no support, but the support has the task 'one'"),
        ({"query": QUERY.assign(day="01/02/2024")}, "could start with the day or the month"),
        ({"query": QUERY.assign(mean=1)}, "already has the columns 'mean'"),
        ({"support": rows([0, 0, 10_001, 0, 0, 0])}, "Task 'NA'.* at most 10,000.*TDGP or the sparse GP"),
    ],
)
def test_a_bad_table_is_refused_and_nothing_is_written(predict, tmp_path, tables, message):
    with pytest.raises(InputError, match=message):
        predict(**tables)
    assert {path.name for path in tmp_path.iterdir()} == {"model.ckpt", "support.csv", "query.csv"}


def test_the_remedies_that_messages_name_work(predict):
    query = QUERY.assign(day="01/02/2024", mean=1)
    output = predict("--date_order=day_first", "--prefix=predicted_", query=query)
    assert output["predicted_mean"].tolist() == predict(query=QUERY.assign(day="2024-02-01"))["mean"].tolist()


def test_an_input_is_never_overwritten(predict, tmp_path):
    with pytest.raises(InputError, match="would change the input"):
        predict(f"--output={tmp_path}/query.csv")
    assert (tmp_path / "query.csv").read_text() == QUERY.to_csv(index=False)


def test_the_plot_names_its_tasks_and_axes(predict, tmp_path):
    predict(f"--plot={tmp_path}/plot.svg", "--plot_column=Day")
    drawing = (tmp_path / "plot.svg").read_text()
    assert all(f"<!-- {label} -->" in drawing for label in [*TASKS, "day", "y", "support", "90% interval"])


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--trainer.devices=0", "device"),
        ("--trainer.num_nodes=0", "num_nodes"),
        ("--trainer.precision=64", "precision"),
    ],
)
def test_impossible_hardware_is_named(predict, flag, cause):
    with pytest.raises(InputError, match=cause):
        predict(flag)


def test_one_process_ignores_the_slurm_allocation_around_it(predict, monkeypatch):
    expected = predict()
    for name, value in {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "job", "SLURM_PROCID": "0"}.items():
        monkeypatch.setenv(name, value)
    pd.testing.assert_frame_equal(predict(), expected)


def test_lightnings_spellings_of_the_default_hardware_change_nothing(predict):
    pd.testing.assert_frame_equal(predict("--trainer.precision=32", "--trainer.devices=auto"), predict())


def test_an_output_below_a_file_is_refused_at_once(predict, tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        predict(f"--output={tmp_path}/model.ckpt/deeper/out.csv")
