"""Two time series: NASDAQ 100 prices (Qin et al., 2017) and EEG recordings (UCI data set 457)."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fsreg.datamodules.sources.download import Remote, locate
from fsreg.datamodules.sources.files import File, read_file, read_files
from fsreg.datamodules.sources.text import first_line, malformed, read_cells, refuse_where, to_numbers

NASDAQ = Remote("https://cseweb.ucsd.edu/~yaq007/nasdaq100.zip", "nasdaq100.zip")
EEG = Remote(
    "https://archive.ics.uci.edu/ml/machine-learning-databases/00457/BCI-SSVEP_Database_Aceves.zip",
    "BCI-SSVEP_Database_Aceves.zip",
)


def read_nasdaq(path: Path | None, columns: Sequence[str], *, download: bool) -> list[np.ndarray]:
    """For each ticker, float64 prices by trading minute, NaN where one is missing."""
    file = read_file(locate(path, NASDAQ, download=download), "nasdaq100_padding.csv")
    return [to_numbers(column) for _, column in read_cells(file, columns, separator=",").items()]


def read_eeg(path: Path | None, recordings: Sequence[str], channel: str, *, download: bool) -> list[np.ndarray]:
    """For each recording (such as `A001SB1_1`), the channel's float64 samples, NaN where one is missing."""
    files = read_files(locate(path, EEG, download=download), [f"{recording}.csv" for recording in recordings])
    return [_read_channel(file, channel) for file in files]


def _read_channel(file: File, channel: str) -> np.ndarray:
    labels = re.search(r'labels:([^,"]+)', first_line(file), re.IGNORECASE)
    if labels is None:
        raise malformed(file, "line 1 lacks the headset's 'labels:' field, which names the columns")
    cells = read_cells(file, ["COUNTER", "INTERPOLATED", channel], separator=",", names=labels[1].split(), skip=1)
    cells = cells[(cells != cells.shift()).fillna(True).any(axis=1)]  # the headset writes some rows twice
    counter, interpolated, samples = (to_numbers(column) for _, column in cells.items())
    samples[interpolated > 0] = np.nan  # the headset's software made these up

    # The counter runs round once a second, so a jump in it tells how many rows were lost.
    steps = np.diff(counter, prepend=np.nan)
    lost = np.nan_to_num((steps - 1) % (np.nanmax(counter, initial=0) + 1))
    refuse_where(cells.iloc[:, 0], lost.cumsum() > len(samples), "does not count the samples")
    positions = np.arange(len(samples)) + lost.cumsum().astype(np.int64)
    series = np.full(positions[-1] + 1, np.nan)
    series[positions] = samples
    return series
