"""Generated molecules and photos, with targets."""

import numpy as np
import pandas as pd
from PIL import Image

_GROUPS = ["F", "Cl", "Br", "O", "N", "C", "CC", "OC", "C#N", "C(F)(F)F", "C(N)=O", "S(C)(=O)=O", "C2CC2"]
MOLECULES = [f"c1({first})ccc({second})nc1" for first in _GROUPS for second in _GROUPS]


def assays(tasks, size, seed=0):
    """Pyridines whose target adds their two groups' effects, which are partly each task's own."""
    random, frames = np.random.default_rng(seed), []
    shared = random.normal(size=(2, len(_GROUPS)))
    for task in range(tasks):
        chosen = random.permutation(len(MOLECULES))[:size]
        first, second = shared + 0.7 * random.normal(size=shared.shape)
        y = 6 + random.normal() + 0.4 * np.add.outer(first, second).ravel()[chosen] + 0.1 * random.normal(size=size)
        frames.append(pd.DataFrame({"task": f"assay{task:02}", "smiles": np.array(MOLECULES)[chosen], "y": y}))
    return pd.concat(frames, ignore_index=True)


def write_dials(folder, tasks, views):
    """Photos of dials, each with its own colours, and a table of their needles' angles."""
    random, rows = np.random.default_rng(0), []
    for task in range(tasks):
        face, needle = (tuple(random.integers(low, low + 90, 3)) for low in (160, 0))
        for view, angle in enumerate(random.uniform(10, 170, views)):
            picture = Image.new("RGB", (64, 64), face)
            picture.paste(needle, (28, 27, 62, 37))
            picture.rotate(angle, fillcolor=face).save(folder / f"{task}_{view}.png")
            rows.append({"task": f"dial{task}", "image": f"{task}_{view}.png", "y": angle})
    pd.DataFrame(rows).to_csv(folder / "dials.csv", index=False)
    return folder / "dials.csv"


def write_fsmol(folder):
    """FS-Mol's three CSV files. One test assay is smaller than the other."""
    rows = assays(10, 50)[:-20]
    rows["active"] = (rows.y > rows.groupby("task").y.transform("quantile", 0.7)).astype(int)
    for part, chosen in {"train": slice(300), "valid": slice(300, 400), "test": slice(400, None)}.items():
        rows[chosen].assign(y=rows.y - 2).to_csv(folder / f"fsmol_{part}.csv", index=False)
    return folder
