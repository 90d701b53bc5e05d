"""The tables that `benchmarks/tables.py` scores. Each has the columns `task` and `y`, in raw units."""

from pathlib import Path

import numpy as np
import pandas as pd


def cells(tasks: int = 300, rows: int | None = None) -> pd.DataFrame:
    """Generated capacity fade of battery cells, with occasional deep dips."""
    random = np.random.default_rng(0)
    task = np.repeat(np.arange(tasks), rows or random.integers(15, 60, tasks))
    chemistry = random.integers(3, size=tasks)[task]
    fresh, fade = random.normal(3000, 120, tasks)[task], random.lognormal(-2, 0.4, tasks)[task]
    cycle, kelvin = random.integers(1, 2000, len(task)), random.uniform(278, 318, len(task))
    leakage = random.uniform(1e-7, 9e-7, len(task))
    capacity = fresh * (1 - fade * (cycle / 1000) ** (0.6 + 0.4 * chemistry)) - 0.4 * (kelvin - 303) ** 2
    y = capacity - 1e8 * leakage - random.gamma(1.0, 40, len(task))
    inputs = {"cycle": cycle, "kelvin": kelvin, "leakage": leakage}
    return pd.DataFrame({"task": task, **inputs, "chemistry": np.array(["LFP", "NMC", "NCA"])[chemistry], "y": y})


def assays(tasks: int = 300) -> pd.DataFrame:
    """Generated dose-response curves in mol/l, with log-normal noise."""
    random = np.random.default_rng(1)
    task = np.repeat(np.arange(tasks), random.integers(15, 60, tasks))
    potency, top = 10 ** random.uniform(-8, -6, tasks)[task], random.uniform(2, 6, tasks)[task]
    dose, count = 10 ** random.uniform(-9, -5, len(task)), random.uniform(2e5, 1e6, len(task))
    signal = 1e-15 * count * (0.5 + top * dose / (dose + potency))
    return pd.DataFrame({"task": task, "dose": dose, "count": count, "y": signal * random.lognormal(0, 0.2, len(task))})


def concrete(data: Path) -> pd.DataFrame:
    """Compressive strength against age and ingredients (Yeh, 1998). A task is one mixture."""
    frame = pd.read_excel(data / "uci/Concrete_Data.xls")
    frame.columns = ["cement", "slag", "ash", "water", "plasticiser", "coarse", "fine", "age", "y"]
    return frame.assign(task=frame.groupby(list(frame.columns[:7])).ngroup())


def power(data: Path) -> pd.DataFrame:
    """A household's active power against time, voltage and reactive power (Hébrail and Bérard). A task is one day."""
    frame = pd.read_csv(next((data / "power").glob("household_power_consumption.txt*")), sep=";", na_values="?")
    frame = frame.dropna().iloc[::15].rename(columns={"Date": "task", "Global_active_power": "y"})
    minute = pd.to_timedelta(frame["Time"]).dt.total_seconds() / 60
    return frame[["task", "Voltage", "Global_reactive_power", "y"]].assign(minute=minute)
