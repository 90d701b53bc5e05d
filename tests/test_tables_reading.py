import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from fsreg.errors import InputError
from fsreg.inputs.table import TableEncoder
from fsreg.tables import reading
from fsreg.tables.names import find_column
from fsreg.tables.reading import read_table
from fsreg.tables.values import as_text
from fsreg.tables.writing import check_output, write_csv

CLEAN = "cell,day,load\n007,2024-01-31,1.5\nNA,2024-02-01,-2.25\n7,2024-03-02,1200\n"
EXPECTED = [[19753, 1.5], [19754, -2.25], [19784, 1200]]
SAVINGS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "header spelling": CLEAN.replace("cell,day,load", " Cell ,DAY, Lo ad"),
    "empty rows": CLEAN.replace("\nNA", "\n\n,,\n  \nNA") + ",,\n",
    "title": "Bench 4\n\n" + CLEAN,
    "padded title": "Bench 4,,\nExported,2024-05-01,\n,,\n" + CLEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "row labels": ",cell,day,load\n0,007,2024-01-31,1.5\n1,NA,2024-02-01,-2.25\n2,7,2024-03-02,1200\n",
    "thousands": CLEAN.replace("1200", '"1,200.0"'),
    "day first": "load,day,cell\n1.5,31.01.2024,007\n-2.25,01.02.2024,NA\n1200,02.03.2024,7\n",
    "month first": "cell,day,load\n007,1/31/24,1.5\nNA,2/1/24,-2.25\n7,3/2/24,1200\n",
    "month names": 'cell,day,load\n007,31 Jan 2024,1.5\nNA,"February 1, 2024",-2.25\n7,02-Mar-24,1200\n',
}


def saved(folder, text, name="table.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def assert_is_the_clean_table(frame):
    inputs = frame[[find_column(frame, name).name for name in ("day", "load")]]
    assert as_text(find_column(frame, "cell")).tolist() == ["007", "NA", "7"]
    np.testing.assert_array_equal(TableEncoder.fit(inputs).encode(frame)[:, [0, -1]], EXPECTED)


@pytest.mark.parametrize("saving", SAVINGS)
def test_ordinary_savings_read_alike(tmp_path, saving):
    assert_is_the_clean_table(read_table(saved(tmp_path, SAVINGS[saving])))


@pytest.mark.parametrize("name", ["table.parquet", "table.XLSX", "table.csv.gz"])
def test_other_formats_read_alike(tmp_path, name):
    days = pd.to_datetime(["2024-01-31", "2024-02-01", "2024-03-02"])
    frame = pd.DataFrame({"cell": ["007", "NA", "7"], "day": days, "load": [1.5, -2.25, 1200]})
    frame.to_parquet(tmp_path / "table.parquet")
    frame.to_excel(tmp_path / "table.xlsx", index=False, startrow=2, startcol=1)
    (tmp_path / "table.xlsx").rename(tmp_path / "table.XLSX")
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_is_the_clean_table(read_table(tmp_path / name))


def test_a_folder_names_its_tasks_after_the_files(tmp_path):
    saved(tmp_path, "x,y\n1,2\n", "007.csv")
    saved(tmp_path, "Y;X\n4;3\n", "b.CSV")
    saved(tmp_path, "", "~$007.xlsx")
    assert read_table(tmp_path, file_column="task").to_numpy().tolist() == [["007", "1", "2"], ["b", "3", "4"]]
    saved(tmp_path, "x,z\n1,2\n", "c.csv")
    with pytest.raises(InputError, match=r"c\.csv has the columns 'x', 'z'"):
        read_table(tmp_path)


def test_rows_keep_their_line_numbers_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 64)
    lines = ["Title", "line,other"] + [{0: " ", 1: ""}.get(line % 7, f"{line},a") for line in range(3, 300)]
    frame = read_table(saved(tmp_path, "\n".join(lines)))
    assert [line for _, line in frame.index] == [line for line in range(3, 300) if line % 7 > 1]
    assert [str(line) for _, line in frame.index] == frame["line"].tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"x,y\n1,2\n3,4\n5,6,7\n", "line 4: '5,6,7' has 3 cells"),
        (b"x,y\n1,2,5\n3,4,5\n", "line 2 has 3 cells, but the header above it has 2"),
        (b"x,x\n1,2\n", "repeats 'x'"),
        (b"x,y\na,1\nb,2\nTotal,3\n", "line 4, column 'x': 'Total' starts a row of totals"),
        ("x,y\né,1\n".encode("cp1252"), "not UTF-8"),
        (b"x,y\n" + b"a,1\n" * 9000 + b"\xe9,1\n", "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "table.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "table.csv")


@pytest.mark.parametrize("name", ["table.xlsx", "table.xls", "table.parquet", "table.csv.gz"])
def test_a_wrong_extension_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot be read as a table"):
        read_table(saved(tmp_path, CLEAN, name))


def test_real_files_have_their_published_sizes(real_data):
    names = ["Concrete_Data.xls", "ENB2012_data.xlsx", "winequality-red.csv"]
    assert [read_table(real_data / "uci" / name).shape for name in names] == [(1030, 9), (768, 10), (1599, 12)]


def test_written_text_cannot_become_a_formula(tmp_path):
    texts = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "-1+1", "-1.5", "-1,5", "a=b", "007"]
    assert write_csv([pd.DataFrame({"=name": texts, "value": -1.0})] * 2, tmp_path / "out.csv") == 20
    with (tmp_path / "out.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "value"]
    assert rows == [[text, "-1.0"] for text in ["'" + text for text in texts[:6]] + texts[6:]] * 2


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def chunks():
        yield pd.DataFrame({"x": [1]})
        raise InputError("a bad cell")

    output = saved(tmp_path, "old")
    with pytest.raises(InputError, match="a bad cell"):
        write_csv(chunks(), output)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_output_may_not_replace_or_join_the_inputs(tmp_path):
    table = saved(tmp_path, CLEAN)
    (tmp_path / "link.csv").symlink_to(table)
    check_output(tmp_path / "new.csv", [table])
    for output, source in [(table, table), (tmp_path / "link.csv", table), (tmp_path / "new.csv", tmp_path)]:
        with pytest.raises(InputError, match="would change the input"):
            check_output(output, [source])
