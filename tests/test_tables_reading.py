import csv
import gzip
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest

from fsreg.errors import InputError
from fsreg.tables import reading
from fsreg.tables.cells import as_text
from fsreg.tables.formats import ParseOptions
from fsreg.tables.names import find_column
from fsreg.tables.reading import read_table
from fsreg.tables.values import read_values
from fsreg.tables.writing import check_output, write_table

CLEAN = "cell,day,load\n007,2024-01-31,1.5\nNA,2024-02-01,-2.25\n7,2024-03-02,1200\n"
EXPECTED = [[19753, 1.5], [19754, -2.25], [19784, 1200]]


def labelled(header, label):
    """The clean table with something before each line."""
    first, *lines = CLEAN.splitlines(keepends=True)
    return header + first + "".join(label.format(row) + line for row, line in enumerate(lines, 1))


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
    "a separator after the header alone": CLEAN.replace("\n", ",\n", 1),
    "row labels": ",cell,day,load\n0,007,2024-01-31,1.5\n1,NA,2024-02-01,-2.25\n2,7,2024-03-02,1200\n",
    "an index saved twice": labelled(",Unnamed: 0,", "{0},{0},"),
    "R with tabs": labelled("", "{0},").replace(",", "\t"),
    "R with spaces": labelled("", '"{0}",').replace(",", " "),
    "R with commas": labelled("", '"row {0}",'),
    "a column with no name": "cell,,day,load\n007,a,2024-01-31,1.5\nNA,b,2024-02-01,-2.25\n7,c,2024-03-02,1200\n",
    "notes with quotes": labelled("note,", '5" pipe,').replace('5" pipe', '"a, b, c\nd, e"', 1),
    "thousands": CLEAN.replace("1200", '"1,200.0"'),
    "day first": "load,day,cell\n1.5,31.01.2024,007\n-2.25,01.02.2024,NA\n1200,02.03.2024,7\n",
    "month first": "cell,day,load\n007,1/31/24,1.5\nNA,2/1/24,-2.25\n7,3/2/24,1200\n",
    "month names": 'cell,day,load\n007,31 Jan 2024,1.5\nNA,"February 1, 2024",-2.25\n7,02-Mar-24,1200\n',
}


def saved(folder, text, name="table.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def assert_is_the_clean_table(frame):
    assert as_text(find_column(frame, "cell")).tolist() == ["007", "NA", "7"]
    options = ParseOptions().settled_by(frame)
    values = [
        read_values(find_column(frame, name), kind, options) for name, kind in [("day", "date"), ("load", "number")]
    ]
    np.testing.assert_array_equal(np.transpose(values), EXPECTED)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("expected", [[], ["load"]], ids=str)
def test_ordinary_savings_read_alike(tmp_path, saving, expected):
    assert_is_the_clean_table(read_table(saved(tmp_path, SAVINGS[saving]), expected=expected))


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        ("my dose\n5 mg\n6 mg\n", ["5 mg", "6 mg"]),
        ("my dose\n1,5\n2,5\n", ["1,5", "2,5"]),
        ('my dose\n1\n""\n\n3\n\n', ["1", "", "", "3"]),
        ("Operator,Ann\nSite,Oslo\nmy dose,y\n1,2\n", ["1"]),
    ],
)
def test_a_narrow_table_keeps_its_rows(tmp_path, text, cells):
    assert read_table(saved(tmp_path, text), expected=["my dose"])["my dose"].tolist() == cells


def test_lines_that_are_not_read_are_reported(tmp_path, caplog):
    assert len(read_table(saved(tmp_path, "Bench 4,,\nx,y,\n1,2,\n,,\n" + "3,4,\n" * 300 + "5,6,see me\n"))) == 302
    for fact in ["line 1: not read, as text above", "line 4: not read, as an empty", "line 305: not read, as a cell"]:
        assert fact in caplog.text


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
def test_a_named_encoding_is_used(tmp_path, encoding):
    (tmp_path / "table.csv").write_bytes("dose µg,°C\n1,é\n".encode(encoding))
    assert read_table(tmp_path / "table.csv", encoding=encoding).to_dict("list") == {"dose µg": ["1"], "°C": ["é"]}
    with pytest.raises(InputError, match="unknown encoding: windoze"):
        read_table(tmp_path / "table.csv", encoding="windoze")


def workbook(path, hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_the_visible_sheet_with_the_expected_columns_is_read(tmp_path):
    notes, old, data = [["y", "the yield"], ["x", "the dose"]], [["x", "y"], [0, 0]], [["x", "y"], [1, 2]]
    path = workbook(tmp_path / "a.xlsm", ["old"], notes=notes, old=old, other=[["z"], [3]], data=data)
    assert read_table(path, expected=["y"]).to_numpy().tolist() == [[1, 2]]
    assert read_table(path, expected=["y"], sheet="Old").to_numpy().tolist() == [[0, 0]]
    with pytest.raises(InputError, match=r"has no sheet 'new'\. Its sheets are 'notes', 'old'"):
        read_table(path, sheet="new")
    with pytest.raises(InputError, match=r"several sheets .*'old', 'data'.*--data\.sheet"):
        read_table(workbook(path, old=old, data=data), expected=["y"])


def test_cells_that_are_merged_downwards_share_their_value(tmp_path):
    frame = pd.DataFrame({"cell": ["a", "a", "b", "b"], "cycle": [1, 2, 1, 2], "y": [1.5, None, 3.5, 4.5]})
    frame.set_index(["cell", "cycle"]).to_excel(tmp_path / "a.xlsx")
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.xlsx").infer_objects().reset_index(drop=True), frame)


@pytest.mark.parametrize("place", ["XFD100000", "XFD1", "A100000"])
def test_a_far_cell_costs_no_memory(tmp_path, place):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", data=[["x", "y"], [1, 2], [3, 4]]))
    book.active[place] = " "
    book.save(tmp_path / "a.xlsx")
    tracemalloc.start()
    frame = read_table(tmp_path / "a.xlsx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frame.to_numpy().tolist() == [[1, 2], [3, 4]]
    assert peak < 20e6


def test_too_many_rows_are_refused_before_any_is_parsed(tmp_path, monkeypatch):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"x,y\n") + gzip.compress(b"1,2\n" * 10**6) * 180)
    monkeypatch.setattr(reading, "read_delimited", None)
    with pytest.raises(InputError, match="more than 10,000,000 rows"):
        read_table(tmp_path / "a.csv.gz")


@pytest.mark.parametrize("name", ["table.parquet", "table.XLSX", "table.csv.gz"])
def test_other_formats_read_alike(tmp_path, name):
    days = pd.to_datetime(["2024-01-31", "2024-02-01", "2024-03-02"])
    frame = pd.DataFrame({"cell": ["007", "NA", "7"], "day": days, "load": [1.5, -2.25, 1200]})
    frame.to_parquet(tmp_path / "table.parquet")
    frame.to_excel(tmp_path / "table.xlsx", index=False, startrow=2, startcol=1)
    (tmp_path / "table.xlsx").rename(tmp_path / "table.XLSX")
    (tmp_path / "table.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_is_the_clean_table(read_table(tmp_path / name))


def test_a_name_that_lost_its_brackets_to_a_list_is_found():
    frame = pd.DataFrame(columns=["[Na+]", "[K+]", "K+"])
    assert [find_column(frame, name).name for name in ("Na+", "k+", "[k+]")] == ["[Na+]", "K+", "[K+]"]


def test_a_folder_names_its_tasks_after_the_files(tmp_path):
    saved(tmp_path, "x,y\n1,2\n", "007.csv")
    saved(tmp_path, "Y;X\n4;3\n", "b.CSV")
    saved(tmp_path, "", "~$007.xlsx")
    assert read_table(tmp_path, file_column="task").to_numpy().tolist() == [["007", "1", "2"], ["b", "3", "4"]]
    saved(tmp_path, "x,z\n1,2\n", "c.csv")
    with pytest.raises(InputError, match=r"c\.csv has the columns 'x', 'z'"):
        read_table(tmp_path)


def test_rows_keep_their_line_numbers_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "CHUNK_CELLS", 16)
    lines = ["Title", "line,other"] + [{0: " ", 1: ""}.get(line % 7, f"{line},a") for line in range(3, 300)]
    frame = read_table(saved(tmp_path, "\n".join(lines)))
    assert [line for _, line in frame.index] == [line for line in range(3, 300) if line % 7 > 1]
    assert [str(line) for _, line in frame.index] == frame["line"].tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"x,y\n1,2\n3,4\n5,6,7\n", "line 4: '5,6,7' has 3 cells"),
        (b"x,y\n1,2,5\n3,4,5\n", "line 2: '1,2,5' has 3 cells, but the header has 2"),
        (b'x,y\n1,"a\nb"\n3,4\n5,6\n7\n', "line 6: '7' has 1 cells"),
        (b'x,note\n1,ok\n2,"cracked\n3,ok\n4,ok\n', "line 3: a quote opens and takes in the rows up to line 5"),
        (b'x,note,y\n1,ok,1\n2,"bent,2\n3,by 5",3\n4,ok,4\n', "line 3: a quote opens"),
        (b'note\na\n"b\nc\n', "line 3: a quote opens"),
        (b'x,note\n1,ok\n2,"cracked\n' + b"3,ok\n" * 50_000, "line 3: a cell does not end"),
        (b"x,x\n1,2\n", "repeats 'x'"),
        ("x,y\né,1\n".encode("cp1252"), "not UTF-8.*--data.encoding"),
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
    assert write_table([pd.DataFrame({"=name": texts, "value": -1.0})] * 2, tmp_path / "out.csv") == 20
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
        write_table(chunks(), output)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_output_may_not_replace_or_join_the_inputs(tmp_path):
    table = saved(tmp_path, CLEAN)
    (tmp_path / "link.csv").symlink_to(table)
    check_output(tmp_path / "new.csv", [table])
    for output, source in [(table, table), (tmp_path / "link.csv", table), (tmp_path / "new.csv", tmp_path)]:
        with pytest.raises(InputError, match="would change the input"):
            check_output(output, [source])
