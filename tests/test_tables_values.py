"""Cells to numbers and dates."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsreg.errors import InputError
from fsreg.tables.cells import as_text
from fsreg.tables.formats import ParseOptions
from fsreg.tables.summary_rows import refuse_summary_rows
from fsreg.tables.values import infer_kind, read_column

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def column(cells, trained=None, **options):
    """Read `cells` as a training column, or as a later one if `trained` holds the training cells."""
    cells = pd.Series(cells, name="x")
    if trained is None:
        return read_column(cells, infer_kind(cells), ParseOptions(**options))
    return read_column(cells, infer_kind(pd.Series(trained)), ParseOptions(**options), column(trained).format)


def days(*dates):
    return [(date.fromisoformat(day) - date(1970, 1, 1)).days for day in dates]


@quick
@given(
    st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5), st.sampled_from(["{!r}", "{:e}", "{:,.2f}", "${:,.2f}"])
)
def test_numbers_read_as_python_reads_them_with_either_mark(values, layout):
    texts = [layout.format(value) for value in values]
    expected = [float(text.replace(",", "").strip("$")) for text in texts]
    assert column(texts).values.tolist() == expected
    assert (
        column([text.translate(str.maketrans(".,", ",.")) for text in texts], decimal="comma").values.tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["24.0%", "", "3 %", "0"], [24, np.nan, 3, 0], "%"),
        (["$1,032.26", "-$5", "($7.50)", "$-2"], [1032.26, -5, -7.5, -2], "$"),
        (["1.032,26 €", "5 €"], [1032.26, 5], "€"),
        (["USD 12", "USD 1,200.5"], [12, 1200.5], "USD"),
        (["82.0 mmol/L", "n/a", "1e2 mmol/L"], [82, np.nan, 100], "mmol/L"),
        (["−4.5°C", "20 °C"], [-4.5, 20], "°C"),
        (["3 m²", "4 m2"], [3, 4], "m2"),
        (["3 mg kg-1", "4 mg kg-1"], [3, 4], "mg kg-1"),
        (["3 W/(m·K)", "4 W/(m·K)"], [3, 4], "W/(m·K)"),
        (["3 g/100g", "4 g/100g"], [3, 4], "g/100g"),
        (["$1,200", "$900"], [1200, 900], "$"),
        (["1 day", "14 days"], [1, 14], "day"),
        (["12-", "(3)", "4", "1,23,456.5"], [-12, -3, 4, 123456.5], ""),
        (["29:35:00", "0:00:30.5", "-1:00:00"], [106500, 30.5, -3600], "duration"),
        (["1:23.5", "59:00.0"], [83.5, 3540], "duration"),
        (["1 days 02:00:00", "3 days", "-1 days +23:00:00"], [93600, 259200, -3600], "duration"),
        (["1h 30m", "45m", "2 h", "PT1M5S"], [5400, 2700, 7200, 65], "duration"),
        (pd.to_timedelta([90, None], unit="s").as_unit("ms"), [90, np.nan], "duration"),
        ([timedelta(days=2), time(1, 30), None], [172800, 5400, np.nan], "duration"),
        (["TRUE", "false", ""], [1, 0, np.nan], ""),
        ([True, None, False], [1, np.nan, 0], ""),
        ([Decimal("1.234"), 2.345, "n/a", "0,5"], [1.234, 2.345, np.nan, 0.5], ""),
        (pd.Categorical([1.234, 2.0]), [1.234, 2], ""),
    ],
)
def test_a_plainly_numeric_column_is_read_as_numbers(cells, values, unit):
    read = column(cells)
    np.testing.assert_array_equal(read.values, values)
    assert read.format.unit == unit


def test_a_detection_limit_is_a_value_with_a_side():
    read = column(["<0.05"] * 5 + ["0.07", "> 10", "≤0.1"])
    assert read.values.tolist() == [0.05] * 5 + [0.07, 10, 0.1]
    assert read.censoring.tolist() == [-1] * 5 + [0, 1, -1]


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd"],
        ["1 Poor", "2 Fair", "3 Good"],
        ["10A", "10B", "11A"],
        ["<18", "18-65", ">65"],
        ["5 mg", "10 mg", "placebo"],
        [f"{number}.png" for number in range(30)],
        [f"{number} {letter}ton Road" for number, letter in enumerate("ABCDEFGHIJKLMNOPQRSTUVWXYZ")],
        [f"{year}Q{quarter}" for year in range(2000, 2010) for quarter in range(1, 5)],
    ],
)
def test_names_that_start_with_a_number_stay_text(cells):
    assert infer_kind(pd.Series(cells)) == "category"


@pytest.mark.parametrize(
    ("cells", "context", "message"),
    [
        (["1", "2", "about 3"], {}, "Row 2, column 'x': 'about 3' is not a finite number"),
        (["1", "2", "10³"], {}, "'10³' is not a finite number"),
        ([1.0, np.inf], {}, "'inf' is not a finite number"),
        (["1.5", "2.5", "3,5"], {}, "'3,5' is not a finite number"),
        (["1.5", "2.5", "TRUE"], {}, "'TRUE' is not a finite number"),
        (["ND"] * 90 + [f"0.{number}" for number in range(30)], {}, "'ND' is not a finite number"),
        ([f"{number} ± 2" for number in range(30)], {}, "'0 ± 2' is not a finite number"),
        (["<0.1"] * 50 + ["0.2", "n.d."], {}, "'n.d.' is not a finite number"),
        ([f"{number % 3} ft {number % 11} in" for number in range(33)], {}, "is in another unit"),
        (["5 mg", "7 mg", "1 g"], {}, "'1 g' is in another unit: the rest of the column has the unit 'mg'"),
        (["$5", "$7", "€1"], {}, "'€1' is in another unit"),
        (["5", "7", "12 kg"], {}, "'12 kg' is in another unit"),
        (["59:30", "1:02:10"], {}, "'59:30' could end in minutes or seconds"),
        (["1,250", "2,500"], {}, "'1,250' has either decimals or thousands"),
        (["1.200", "2.5", "3.5"], {"decimal": "comma"}, "'2.5' is not a finite number with a decimal comma"),
        (["1.200", "2.5"], {"trained": ["20,5"]}, "'1.200' has either decimals or thousands"),
        (["5 g"], {"trained": ["5 mg"]}, "the training data has the unit 'mg'"),
        (["5%"], {"trained": [0.05]}, "the training data has no unit"),
        ([0.24], {"trained": ["24%"]}, "could be a fraction or a percentage"),
        ([90], {"trained": ["0:01:30"]}, "the training data has durations"),
        (pd.to_timedelta([1], unit="s"), {"trained": [1.5]}, "the training data has no unit"),
        (pd.to_datetime(["2024-01-01"]), {"trained": [1.5]}, "is not a finite number"),
        ([19753], {"trained": ["2024-01-01"]}, "is not a date"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], {}, "'2024-02-30' is not a date"),
        (["01/01/1970", "01/02/1970"], {}, "'01/02/1970' could start with the day or the month"),
        (["24-01-13", "24-02-28", "24-03-05"], {}, "could start with the day or the month or the year"),
        (["01/02/2024", "02/13/2024"], {"date_order": "day_first"}, "'02/13/2024' is not a date in the order"),
        (["01/02/2024", "02/13/2024"], {"trained": ["13/02/2024"]}, "'01/02/2024' could start with the day"),
        ([f"01/13/{year:02}" for year in range(0, 100, 3)], {}, "has no century"),
    ],
)
def test_a_cell_with_no_sure_reading_is_refused(cells, context, message):
    with pytest.raises(InputError, match=message):
        column(cells, **context)


@pytest.mark.parametrize(
    ("cells", "context", "values"),
    [
        (["1.200"], {"trained": ["20,5"]}, [1200]),
        (["1,200"], {"trained": ["20.5"]}, [1200]),
        (["1,200", "2,5", "3,5"], {"trained": ["20.5"]}, [1.2, 2.5, 3.5]),
        (["1.200"], {"trained": ["20,5"], "decimal": "point"}, [1.2]),
        ([1.234], {"decimal": "comma"}, [1.234]),
        (["7", "8"], {"trained": ["5 mg"]}, [7, 8]),
        (pd.to_timedelta([36], unit="h"), {"trained": ["3 days"]}, [1.5]),
        (["01/02/2024"], {"trained": ["13/02/2024"]}, days("2024-02-01")),
        (["01/02/2024"], {"trained": ["02/13/2024"]}, days("2024-01-02")),
        (["02/13/2024"], {"trained": ["13/02/2024"]}, days("2024-02-13")),
        (["01/02/2024"], {"trained": ["13/02/2024"], "date_order": "month_first"}, days("2024-01-02")),
        (["24-01-13"], {"date_order": "year_first"}, days("2024-01-13")),
        (["01/13/50", "05/23/71", "02/07/03"], {}, days("1950-01-13", "1971-05-23", "2003-02-07")),
        (["13-Jan-50", "May 23, 71"], {}, days("1950-01-13", "1971-05-23")),
        (["01/13/45"], {"trained": ["1950-01-01", "1990-01-01"]}, days("1945-01-13")),
    ],
)
def test_an_option_or_else_training_settles_a_doubt(cells, context, values):
    assert column(cells, **context).values.tolist() == values


@pytest.mark.parametrize(
    "layout",
    [
        "%Y-%m-%dT%H:%MZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%Y %I:%M %p",
        "%d/%m/%y %H:%M",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
    ],
)
def test_dates_read_as_python_writes_them(layout):
    times = [datetime(*parts, tzinfo=UTC) for parts in [(1999, 12, 31, 23, 59), (2024, 2, 3, 0, 5), (2024, 5, 1, 12)]]
    read = column([moment.strftime(layout) for moment in times])
    np.testing.assert_allclose(read.values * 86400, [moment.timestamp() for moment in times], rtol=0, atol=1e-3)


def test_typed_dates_are_the_same_in_any_unit_or_container():
    dates = pd.Series(pd.to_datetime(["1969-03-01", None, "2024-01-31"]))
    for cells in [
        *(dates.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")),
        dates.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        dates.dt.date,
        dates.dt.to_period("D"),
        dates.astype("category"),
        dates.astype(pd.ArrowDtype(pa.date32())),
    ]:
        np.testing.assert_array_equal(
            column(cells).values, np.insert(np.array(days("1969-03-01", "2024-01-31"), float), 1, np.nan)
        )


@pytest.mark.parametrize("dtype", ["float64", "Int64", "UInt64", "int64[pyarrow]", "category", object])
def test_an_id_is_the_same_text_in_any_type(dtype):
    ids = pd.Series([7, None, 10**15 + 1, 10**12], dtype="Int64").astype(dtype)
    assert as_text(ids).tolist() == ["7", "", "1000000000000001", "1000000000000"]


def measurements(rows=30):
    random = np.random.default_rng(0)
    cells = np.repeat(["A", "B", "C"], rows // 3)
    return pd.DataFrame(
        {"x": random.normal(9, 2, rows).round(2), "cell": cells, "y": random.normal(50, 9, rows).round(1)}
    )


def with_summaries(label, statistic, *, above=False):
    parts = []
    for cell, rows in measurements().groupby("cell"):
        summary = rows[["x", "y"]].agg([statistic]).round(2).assign(cell=label.format(cell))
        parts += [summary, rows] if above else [rows, summary]
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize(
    ("frame", "row"),
    [
        (with_summaries("{} Total", "max"), 10),
        (with_summaries("Subtotal", "sum"), 10),
        (with_summaries("Mean of {}", "mean").astype(str), 10),
        (with_summaries("Total", "sum", above=True), 0),
        (pd.concat([measurements(), measurements()[["x", "y"]].agg(["sum"])], ignore_index=True), 30),
        (pd.DataFrame({"cell": ["a", "b", "Total"], "y": [1, 2, 4]}), 2),
    ],
)
def test_a_summary_row_is_refused_with_its_place(frame, row):
    with pytest.raises(InputError, match=f"Row {row}, .*summary"):
        refuse_summary_rows(frame, ParseOptions())


def test_small_numbers_that_add_up_by_chance_make_no_summary():
    for label in ("Average", "N total"):
        frame = pd.DataFrame({"kind": ["N", "N", label, "P"], "rooms": [1, 3, 2, 4], "age": [10, 20, 30, 5]})
        assert refuse_summary_rows(frame, ParseOptions()) is None


def test_a_category_that_only_sounds_like_a_summary_is_data():
    for seed in range(20):
        grades = np.random.default_rng(seed).choice(["Good", "Average", "Above Average", "Total", "mean"], 30)
        frame = measurements().assign(cell=grades, dose=np.arange(30) % 3)[["cell", "dose", "x", "y"]]
        assert refuse_summary_rows(frame, ParseOptions()) is None
