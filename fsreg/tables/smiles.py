"""SMILES strings to fingerprints and descriptors, with RDKit. Worker processes import this, so it needs no torch."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from fsreg.errors import InputError

BINS, SLOTS = 8192, 96
MAX_LENGTH = 2000
_ATOM = r"(Cl|Br|[BCNOPSFIbcnops]|\[\d*[A-Za-z][^\]\s]*\])"
SMILES = rf"({_ATOM}[-=#:/\\.%()\d]*){{3,}}"
"""What a SMILES of three atoms or more looks like."""
DESCRIPTORS = (
    "logP",
    "molar refractivity",
    "polar surface area",
    "hydrogen bond donors",
    "hydrogen bond acceptors",
    "share of sp3 carbons",
    "aromatic rings",
    "rings",
    "heavy atoms",
    "mass",
)
MOLECULE = np.dtype(
    [("identity", "<i8"), ("descriptors", "<f4", len(DESCRIPTORS)), ("bins", "<u2", SLOTS), ("counts", "u1", SLOTS)]
)
"""A molecule's record. Its `identity` is a hash of its canonical SMILES, or 0 if it could not be parsed."""

_AT_ONCE = 1000


def rdkit_version() -> str:
    try:
        import rdkit
    except ImportError as error:
        raise InputError("Molecules need RDKit: pip install 'fsreg[chem]'") from error
    return rdkit.__version__


def featurize(smiles: Sequence[str]) -> Iterator[bytes]:
    """The `MOLECULE` record of each string. Many are shared out over all cores."""
    from joblib import Parallel, delayed

    chunks = [smiles[first : first + _AT_ONCE] for first in range(0, len(smiles), _AT_ONCE)]
    workers = Parallel(n_jobs=-1 if len(chunks) > 4 else 1, return_as="generator")
    return chain.from_iterable(workers(map(delayed(_records), chunks)))


def _records(smiles: Sequence[str]) -> list[bytes]:
    from rdkit import Chem, rdBase

    strict: Any = Chem.SmilesParserParams()
    strict.parseName = False  # or `C C` would be methane
    records = np.zeros(len(smiles), MOLECULE)
    with rdBase.BlockLogs():
        for text, record in zip(smiles, records, strict=True):
            molecule = Chem.MolFromSmiles(text, strict) if text.isascii() and len(text) <= MAX_LENGTH else None
            if molecule is not None and molecule.GetNumAtoms():
                _describe(molecule, record)
    return [record.tobytes() for record in records]


def _describe(molecule: Any, record: np.void) -> None:
    from rdkit import Chem
    from rdkit.Chem import rdMolDescriptors as calculate

    record["identity"] = 1 + int.from_bytes(hashlib.sha256(Chem.MolToSmiles(molecule).encode()).digest()[:7])
    descriptors = [
        *calculate.CalcCrippenDescriptors(molecule),
        calculate.CalcTPSA(molecule),
        calculate.CalcNumLipinskiHBD(molecule),
        calculate.CalcNumLipinskiHBA(molecule),
        calculate.CalcFractionCSP3(molecule),
        calculate.CalcNumAromaticRings(molecule),
        calculate.CalcNumRings(molecule),
        molecule.GetNumHeavyAtoms(),
        calculate.CalcExactMolWt(molecule),
    ]
    record["descriptors"] = np.round(descriptors, 6)  # sums depend a little on the order of the atoms
    # Large molecules all keep their lowest bins, so their similarities are fair estimates.
    counts = sorted(_morgan().GetCountFingerprint(molecule).GetNonzeroElements().items())[:SLOTS]
    record["bins"][: len(counts)] = [position for position, _ in counts]
    record["counts"][: len(counts)] = [min(count, 255) for _, count in counts]


@cache
def _morgan() -> Any:
    from rdkit.Chem import rdFingerprintGenerator

    return rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=BINS, includeChirality=True)
