"""Individual household electric power consumption (Hébrail and Bérard, UCI data set 235)."""

from pathlib import Path

import numpy as np
import pandas as pd

from fsreg.datamodules.sources.download import Remote, locate
from fsreg.datamodules.sources.files import read_file
from fsreg.datamodules.sources.text import malformed, read_cells, refuse_where, to_numbers

POWER = Remote(
    "https://archive.ics.uci.edu/static/public/235/individual+household+electric+power+consumption.zip",
    "household_power_consumption.zip",
)
MINUTES_A_DAY = 1440
MOST_YEARS = 50  # the published file spans four


def read_power(path: Path | None, *, download: bool) -> np.ndarray:
    """`Sub_metering_3` as float32 (days, 1440), from the first whole day to the last, NaN where it is missing."""
    file = read_file(locate(path, POWER, download=download), "household_power_consumption.txt")
    cells = read_cells(file, ["Date", "Time", "Sub_metering_3"], separator=";")
    minutes = _minutes(cells["Date"], cells["Time"])

    midnight = minutes[0] + -minutes[0] % MINUTES_A_DAY
    days = (minutes[-1] + 1 - midnight) // MINUTES_A_DAY
    if days < 1:
        raise malformed(file, "it covers no whole day")
    readings = np.full(days * MINUTES_A_DAY, np.nan, dtype=np.float32)
    inside = (minutes >= midnight) & (minutes < midnight + len(readings))
    readings[minutes[inside] - midnight] = to_numbers(cells["Sub_metering_3"])[inside]
    return readings.reshape(days, MINUTES_A_DAY)


def _minutes(dates: pd.Series, times: pd.Series) -> np.ndarray:
    """Each row's minute since 1970, strictly increasing."""
    day = _parse_minutes(dates, "%d/%m/%Y", "a date written day/month/year")
    clock = _parse_minutes(times, "%H:%M:00", "a whole minute written hh:mm:00")
    minutes = day + clock % MINUTES_A_DAY
    steps = np.diff(minutes, prepend=minutes[0] - 1)
    refuse_where(dates, np.diff(day, prepend=day[0]) < 0, "is earlier than the line before")
    refuse_where(times, steps <= 0, "is not later than the line before")
    too_late = minutes - minutes[0] > MOST_YEARS * 366 * MINUTES_A_DAY
    refuse_where(dates, too_late, f"is over {MOST_YEARS} years after the first")
    return minutes


def _parse_minutes(cells: pd.Series, layout: str, expected: str) -> np.ndarray:
    codes, distinct = cells.factorize()
    moments = pd.to_datetime(distinct.astype(object).str.strip(), format=layout, errors="coerce").to_numpy()[codes]
    refuse_where(cells, np.isnat(moments), f"is not {expected}")
    return moments.astype("datetime64[m]").astype(np.int64)
