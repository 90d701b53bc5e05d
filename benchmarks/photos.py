"""`images_nggp` on new objects, from five labelled photos of each: `python -m benchmarks.photos TABLE ...`.

Each table has the columns `task`, `image` and `y`.
"""

import logging
import sys
import warnings
from pathlib import Path

import pandas as pd

from benchmarks.tables import protocol
from benchmarks.tables.product import Product


def method(case, training):
    model = Product("images_nggp").fit(training, image_column="image")
    return lambda support, query: model.predict(support, support.y, query).quantile(protocol.ASKED).numpy()


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for table in map(Path, sys.argv[1:]):
        frame = pd.read_csv(table, dtype={"task": str})
        frame["image"] = [str(table.parent / name) for name in frame["image"]]
        print(table, protocol.score(protocol.Case(table.stem, frame, "random", 5, [], None), method), flush=True)
