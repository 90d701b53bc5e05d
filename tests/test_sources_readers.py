import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fsreg.datamodules.sources.power import read_power
from fsreg.datamodules.sources.qmul import read_qmul
from fsreg.datamodules.sources.series import read_eeg, read_nasdaq
from fsreg.datamodules.sources.uci import read_uci
from fsreg.errors import InputError
from tests.fake_data import POWER_HEADER, QMUL_PEOPLE, ROWS, face, write_fake_data


@pytest.fixture(scope="module")
def fake(tmp_path_factory):
    root = tmp_path_factory.mktemp("fake")
    write_fake_data(root)
    return root


def written(path, lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def faces(person):
    return np.array([[face(person, tilt, yaw) for yaw in range(0, 181, 10)] for tilt in range(60, 121, 10)])


@pytest.fixture
def adam(fake, tmp_path):
    with zipfile.ZipFile(fake / "qmul/QMULFaceDataset.zip") as archive:
        archive.extractall(tmp_path, [name for name in archive.namelist() if "AdamB" in name])
    return next(tmp_path.rglob("AdamBGrey"))


def test_qmul_is_ordered_by_tilt_and_yaw(fake):
    people = read_qmul(fake / "qmul", download=False)
    assert list(people) == QMUL_PEOPLE.split()
    np.testing.assert_array_equal(people["DennisPNoGlasses"], faces(6), strict=True)


def test_qmul_prefers_rasters_and_takes_jpegs(adam, tmp_path):
    for raster in adam.glob("*.ras"):
        with Image.open(raster) as image:
            image.convert("RGB").save(raster.with_suffix(".jpg"))
    np.testing.assert_array_equal(read_qmul(tmp_path, download=False)["AdamB"], faces(0))
    for raster in adam.glob("*.ras"):
        raster.unlink()
    assert 0 < np.abs(read_qmul(adam, download=False)["AdamB"] - faces(0).astype(float)).mean() < 1


def test_a_damaged_or_missing_face_is_named(adam):
    picture = adam / "AdamB_090_090.ras"
    picture.write_bytes(picture.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"AdamB_090_090\.ras is not a whole"):
        read_qmul(adam, download=False)
    picture.unlink()
    with pytest.raises(InputError, match="incomplete: it lacks AdamB_090_090"):
        read_qmul(adam, download=False)


@pytest.fixture
def power_lines():
    """A minute either side of three days, each reading being its minute's number."""
    moments = pd.date_range("2007-01-30 23:59", "2007-02-03 00:00", freq="min")
    return [POWER_HEADER, *(f"{t.day}/{t.month}/{t:%Y;%H:%M:%S};1;1;1;1;1;1;{n}" for n, t in enumerate(moments, -1))]


def test_power_keeps_whole_days_and_leaves_gaps_open(tmp_path, power_lines):
    expected = np.arange(3 * 1440, dtype=np.float32)
    power_lines[2 + 5] = "31/1/2007;00:05:00;?;?;?;?;?;?;"
    del power_lines[2 + 1400 : 2 + 2900]
    power_lines.insert(50, "")
    expected[5] = expected[1400:2900] = np.nan
    days = read_power(written(tmp_path / "power.txt", power_lines), download=False)
    np.testing.assert_array_equal(days, expected.reshape(3, 1440), strict=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("31/1/2007;00:05:00;1;1", "Expected 9 columns"),
        ("1/31/2007;00:05:00;1;1;1;1;1;1;1", "day/month/year"),
        (";00:05:00;1;1;1;1;1;1;1", "day/month/year"),
        ("31/1/2006;00:05:00;1;1;1;1;1;1;1", "earlier"),
        ("31/1/2007;00:04:00;1;1;1;1;1;1;1", "not later"),
        ("31/1/2007;00:05:00;1;1;1;1;1;1;1,5", "'1,5' is not a finite number"),
        ("31/1/2007;00:05:00;1;1;1;1;1;1;inf", "'inf' is not a finite number"),
    ],
)
def test_a_bad_power_line_is_named(tmp_path, power_lines, line, cause):
    power_lines[7] = line
    with pytest.raises(InputError, match=rf"power\.txt.*line 8.*{cause}"):
        read_power(written(tmp_path / "power.txt", power_lines), download=False)


def test_nasdaq_picks_columns_and_leaves_gaps_open(tmp_path):
    path = written(tmp_path / "prices.csv", ["AAL,YHOO,NDX", "1,2,3", "4,,6", "", "7,8,NaN"])
    np.testing.assert_array_equal(read_nasdaq(path, ["ndx", "YHOO"], download=False), [[3, 6, np.nan], [2, np.nan, 8]])
    with pytest.raises(InputError, match=r"no column 'MSFT'.*AAL"):
        read_nasdaq(path, ["MSFT"], download=False)


def test_eeg_finds_recordings_beside_the_given_one(fake):
    names = ["A001SB1_1", "A003SB1_1"]
    expected = [np.loadtxt(fake / f"eeg/{name}.csv", delimiter=",", skiprows=1)[:, 15] for name in names]
    np.testing.assert_allclose(read_eeg(fake / "eeg/A003SB1_1.csv", names, "AF4", download=False), expected, 1e-14)
    with pytest.raises(InputError, match="is not A001SB1_1"):
        read_eeg(fake / "eeg/A003SB1_1.csv", names[:1], "AF4", download=False)


def test_a_repeated_eeg_row_is_no_gap(tmp_path):
    rows = ["127,0,1", "128,0,2", "128,0,2", "0,0,2", "1,0,3"]
    written(tmp_path / "a.csv", ["title:a, labels:COUNTER INTERPOLATED AF4, units:emotiv", *rows])
    assert read_eeg(tmp_path, ["a"], "AF4", download=False)[0].tolist() == [1, 2, 2, 3]


def test_eeg_leaves_lost_and_interpolated_samples_open(tmp_path):
    rows = ["126,0,1", "127,1,2", "128,0,3", "0,0,4", "3,0,5", "4,0,"]
    written(tmp_path / "a.csv", ["title:a, labels:COUNTER INTERPOLATED AF4 ,, units:emotiv", *rows])
    (series,) = read_eeg(tmp_path, ["a"], "AF4", download=False)
    np.testing.assert_array_equal(series, [1, np.nan, 3, 4, np.nan, np.nan, 5, np.nan])


@pytest.mark.parametrize(
    ("name", "width"),
    [("abalone", 9), ("ailerons", 41), ("creep", 31), ("housing", 14), ("concrete", 9), ("energy", 9), ("wine", 12)],
)
def test_each_table_has_its_columns_and_its_target(fake, name, width):
    frame, target = read_uci(name, fake, download=False)
    assert frame.shape == (ROWS, width)
    assert frame[target].min() > 2 > frame.drop(columns=target).select_dtypes("number").max().max()


def test_ailerons_reads_the_same_from_its_archive_and_from_one_part(fake, tmp_path):
    shutil.make_archive(tmp_path / "ailerons", "gztar", fake, "ailerons")
    frames = [read_uci("ailerons", path, download=False)[0] for path in (tmp_path, fake / "ailerons/ailerons.test")]
    pd.testing.assert_frame_equal(*frames)


def test_incomplete_rows_are_left_out_and_logged(tmp_path, caplog):
    rows = ["M,1,1,1,1,1,1,1,7", "F,1,?,1,1,1,1,1,8", ",1,1,1,1,1,1,1,9", " i ,1,1,1,1,1,1,1,10"]
    frame, _ = read_uci("abalone", written(tmp_path / "mine.csv", rows), download=False)
    assert frame[["sex", "rings"]].to_numpy().tolist() == [["M", 7], ["I", 10]]
    assert frame["sex"].dtype == "category"
    assert "left out 2 of 4 rows" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("abalone", b"sex,a,b,c,d,e,f,g,rings\nM,1,1,1,1,1,1,1,7\n", "line 1, column 'sex': 'sex' is not F or I or M"),
        ("abalone", b"M;1;1;1;1;1;1;1;7\n", "Expected 9 columns"),
        ("abalone", "M,1,1,1,1,1,1,1,7\n".encode("utf-16"), "UTF-8"),
        ("abalone", b"M,1,1,1,1,1,1,1,\n", "rings.* has no values"),
        ("housing", b"", "Empty"),
        ("wine", b"", "Empty"),
        ("energy", b"1 2 3\n", "Excel"),
        ("iris", b"", "Choose from abalone"),
    ],
)
def test_another_format_is_refused(tmp_path, name, content, cause):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_uci(name, tmp_path / "table", download=False)


@pytest.mark.parametrize(
    ("name", "rows", "highest"),
    [
        ("abalone", 4177, 29),
        ("ailerons", 13750, 0),
        ("housing", 506, 50),
        ("concrete", 1030, 82.6),
        ("energy", 768, 43.1),
        ("wine", 1599, 8),
    ],
)
def test_real_tables(real_data, name, rows, highest):
    frame, target = read_uci(name, real_data, download=False)
    assert (len(frame), round(frame[target].max(), 1)) == (rows, highest)


def test_real_series_and_faces(real_data):
    assert np.isnan(read_power(real_data, download=False)[:100]).sum() == 9
    assert read_nasdaq(real_data, ["NDX"], download=False)[0][:4517].min() == pytest.approx(4649.1, abs=0.1)
    assert list(map(len, read_eeg(real_data, ["A001SB1_1", "A003SB1_1"], "AF4", download=False))) == [2944, 9216]
    assert list(read_qmul(real_data / "qmul", download=False)) == QMUL_PEOPLE.split()
