import json

import numpy as np
import pandas as pd
import pytest

from fsreg.errors import InputError
from fsreg.inputs.base import restore, store
from fsreg.inputs.table import TableEncoder
from fsreg.tables.formats import ParseOptions


def test_a_doubtful_number_is_refused_until_an_option_or_another_column_settles_it():
    frame = pd.DataFrame({"mass": ["1,250", "2,500"]})
    with pytest.raises(InputError, match="Row 0, column 'mass': '1,250' has either decimals or thousands"):
        TableEncoder.fit(frame)
    assert TableEncoder.fit(frame, options=ParseOptions(decimal="point")).encode(frame)[:, 0].tolist() == [1250, 2500]
    frame["length"] = ["0,5", "1"]
    assert TableEncoder.fit(frame).encode(frame)[:, 0].tolist() == [1.25, 2.5]


def test_gaps_take_the_training_median_and_a_flag():
    frame = pd.DataFrame({"gaps": ["1", "n/a", "3", "1000"], "full": [1, 2, 3, 4]})
    columns = TableEncoder.fit(frame, training=np.arange(3))
    assert columns.encode(frame).tolist() == [[1, 0, 1], [2, 1, 2], [3, 0, 3], [1000, 0, 4]]
    with pytest.raises(InputError, match="Row 0, column 'full' has no value"):
        columns.encode(frame.assign(full=np.nan))


def test_categories_ignore_case_unless_declared_and_unseen_ones_are_reported(caplog):
    frame = pd.DataFrame({"region": ["EU", "NA", "eu", ""], "gene": ["AA", "Aa", "aa", "aa"], "lot": [7, 8, 7, 8]})
    columns = TableEncoder.fit(frame, categorical=["Gene", "lot"])
    assert [column.levels for column in columns.columns] == [["", "eu", "na"], ["AA", "Aa", "aa"], ["7", "8"]]
    new = pd.DataFrame({"LOT": [8.0], "gene": ["Aa"], " region": ["Asia"]})
    assert columns.encode(new).tolist() == [[0, 0, 0, 0, 1, 0, 0, 1]]
    assert "'Asia' is not among the model's categories" in caplog.text


def test_columns_that_cannot_inform_are_listed_with_their_reason():
    frame = pd.DataFrame({"x": range(30), "one": 1, "none": "", "note": [f"run {row} went well" for row in range(30)]})
    assert TableEncoder.fit(frame).describe() == [
        "x: number",
        "one: not used, since it is constant in the training rows",
        "none: not used, since it is empty in the training rows",
        "note: not used, since its 30 different texts look like names or notes",
    ]


def test_a_date_gets_the_cycles_that_its_range_and_step_resolve_and_survives_json():
    frame = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=72, freq="h", tz="Europe/Oslo")})
    columns = restore(json.loads(json.dumps(store(TableEncoder.fit(frame)))))
    assert columns.names == ["when", "when: sine of day", "when: cosine of day"]
    np.testing.assert_allclose(columns.encode(frame)[[1, 25], 1:], [[0, 1], [0, 1]], atol=1e-9)


def test_only_numbers_that_span_orders_of_magnitude_get_a_log_scale():
    frame = pd.DataFrame({"dose": np.logspace(-9, -5, 41), "even": np.linspace(0, 1e9, 41)})
    encoded = TableEncoder.fit(frame).encode(frame)
    np.testing.assert_allclose(np.diff(encoded[20:, 0]), np.log(10) / 10, rtol=1e-3)
    np.testing.assert_array_equal(encoded[:, 1], frame["even"])
