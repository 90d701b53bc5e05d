"""`molecules_nggp` against a Tanimoto GP fitted to each support: `python -m benchmarks.molecules TABLE SUPPORT`.

The table has the columns `task`, `smiles` and `y`, and SUPPORT is how many molecules of a new task are known.
A checkpoint may follow, from which training starts.
`fsreg fit --config fsmol_nggp` scores FS-Mol itself.
"""

import logging
import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator
from scipy import stats

from benchmarks.tables import protocol
from benchmarks.tables.product import Product

MORGAN = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)


def tanimoto_gp(support, query):
    """On count fingerprints, with the support's mean, and the amplitude and noise that maximise its likelihood."""
    prints = [MORGAN.GetCountFingerprint(Chem.MolFromSmiles(text)) for text in [*support.smiles, *query.smiles]]
    n, level, spread = len(support), support.y.mean(), max(support.y.var(), 1e-6)
    similarity = np.array([DataStructs.BulkTanimotoSimilarity(one, prints[:n]) for one in prints])
    y = support.y.to_numpy() - level

    def covariance(amplitude, noise):
        return amplitude * similarity[:n] + noise * np.eye(n)

    settings = product(spread * np.geomspace(0.01, 30, 15), spread * np.geomspace(0.01, 2, 10))
    amplitude, noise = max(settings, key=lambda s: stats.multivariate_normal.logpdf(y, cov=covariance(*s)))
    weights = np.linalg.solve(covariance(amplitude, noise), amplitude * similarity[n:].T)
    variance = amplitude * (1 - (weights * similarity[n:].T).sum(0)) + noise
    return stats.norm.ppf(protocol.ASKED[:, None], level + y @ weights, np.sqrt(variance))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    frame = pd.read_csv(sys.argv[1], dtype={"task": str})
    case = protocol.Case("molecules", frame, "random", int(sys.argv[2]), [], None)
    print(f"{frame.task.nunique()} tasks, supports of {case.shots}")
    print("Tanimoto GP", protocol.score(case, lambda case, training: tanimoto_gp))
    print("fsreg", protocol.score(case, Product("molecules_nggp", *sys.argv[3:4])))
