"""Seconds for each feature on generated tables of two sizes: `python -m benchmarks.features [--only NAME ...]`.

A command's time includes its start-up. Python's is that of the call.
"""

import argparse
import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import fsreg
from benchmarks.harness import TRAIN, process
from benchmarks.tables.__main__ import curves, show
from fsreg.datamodules import Table

USUAL_TASKS, ROWS = 50, 20
GROUPS = ["C", "CC", "CO", "CN", "CCl", "CF", "c1ccccc1", "C1CC1", "C(=O)O", "C#N", "OC", "CS"]

Work = tuple[str, str, Callable[[], object] | None]
"""A feature's name, its command, and the same in Python, if it has one."""


def write_photos(frame: pd.DataFrame, folder: Path) -> pd.DataFrame:
    random = np.random.default_rng(0)
    for row, cycle in enumerate(frame.cycle):
        texture = Image.fromarray(random.integers(0, 255, (3, 12, 3), dtype=np.uint8)).resize((320, 240))
        texture.rotate(cycle / 15).save(folder / f"{row}.jpg")
    return frame[["task", "y"]].assign(image=[f"{row}.jpg" for row in range(len(frame))])


def write_molecules(frame: pd.DataFrame) -> pd.DataFrame:
    names = [f"{'C' * size}c2c({a})cc({b})cc2{c}" for size, a, b, c in product(range(1, 8), *[GROUPS] * 3)]
    return frame[["task", "y"]].assign(smiles=np.random.default_rng(0).choice(names, len(frame)))


def features(folder: Path, tasks: int) -> Iterator[Work]:
    random = np.random.default_rng(0)
    frame = curves(random, tasks, ROWS).assign(kelvin=random.uniform(278, 318, tasks * ROWS))

    def fit(name: str, table: pd.DataFrame, config: str = "table_nggp", suffix: str = "csv", **options: object) -> Work:
        path, start = folder / f"{name}.{suffix}", options.pop("init_from", None)
        (table.to_csv if suffix == "csv" else table.to_excel)(path, index=False)
        options |= {"task_column": "task"} if "task" in table else {}
        flags = " ".join(f"--data.{key}={str(value).replace(' ', '')}" for key, value in options.items())
        flags += f" --init_from={start}" if start else ""
        quiet = {"run_dir": folder / f"{name} in Python", "init_from": start, "enable_progress_bar": False}
        command = f"fit --config={config} --data.path={path} {flags} --run_dir={folder / name}"
        return name, command, lambda: fsreg.fit(config, Table(path, **options), **quiet)

    yield fit("fit", frame)
    checkpoint, new = folder / "fit/checkpoints/best.ckpt", curves(random, tasks, ROWS).assign(kelvin=300.0)
    new["task"] = "new " + new.task
    tables = {"new": new, "support": new.groupby("task").head(5), "one": new[:5]}
    tables["candidates"] = new.drop(columns=["task", "y"]).assign(kelvin=frame.kelvin)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    trained = f"--ckpt_path={checkpoint} --output={folder}/out.csv"
    yield (
        "predict",
        f"predict {trained} --support={folder}/support.csv --query={folder}/new.csv",
        lambda: fsreg.load(checkpoint).predict_table(tables["support"], new),
    )
    yield (
        "suggest",
        f"suggest {trained} --support={folder}/one.csv --candidates={folder}/candidates.csv --goal=max --count=5",
        lambda: fsreg.load(checkpoint).suggest(tables["one"], tables["candidates"], goal="max", count=5),
    )
    yield "test", f"test --ckpt_path={checkpoint} --data.path={folder}/new.csv --run_dir={folder}/test", None
    yield fit("init_from", pd.concat([frame, new[: 5 * ROWS]]), init_from=checkpoint)
    yield fit("workbook", frame, suffix="xlsx")
    yield fit("forecasts", frame, time_column="cycle")
    yield fit("no_tasks", frame.drop(columns="task")[: len(frame) // 2])
    yield fit("two_targets", frame.assign(z=frame.y.cumsum() % 7), target=["y", "z"])
    yield fit("limits", frame.assign(y=frame.y.astype(str).where(frame.y > 2400, "<2400")))
    yield fit("angles", frame.assign(y=frame.y / 3), period=360)
    yield fit("molecules", write_molecules(frame), "molecules_nggp", smiles_column="smiles")
    yield fit("photos", write_photos(frame[: len(frame) // 5], folder), "images_nggp", image_column="image")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", help="`fit` always runs, since others use its model")
    chosen = parser.parse_args().only
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    show("Feature", "Tasks", "Command", "Peak GB", "Python")
    for tasks in (USUAL_TASKS, 10 * USUAL_TASKS):
        with tempfile.TemporaryDirectory() as folder:
            for name, command, call in features(Path(folder), tasks):
                if name in ("fit", *(chosen or [name])):
                    whole, start = process(*TRAIN, *command.split()), time.perf_counter()
                    show(name, tasks, *whole, "" if call is None else (call(), time.perf_counter() - start)[1])


if __name__ == "__main__":
    main()
