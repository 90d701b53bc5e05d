from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inputs.cache import as_rows, cached, digest
from fsreg.inputs.measurements import Measurements
from fsreg.inputs.wide import WideColumn
from fsreg.nn.blocks import Block, pack
from fsreg.pieces import piece_size
from fsreg.tables.cells import as_text
from fsreg.tables.formats import ParseOptions
from fsreg.tables.names import quote_cell
from fsreg.tables.smiles import BINS, DESCRIPTORS, MAX_LENGTH, MOLECULE, SLOTS, featurize, rdkit_version


@dataclass
class MoleculeColumn(WideColumn):
    """A column of SMILES. Each gives descriptors, a Morgan fingerprint, and what other tasks measured on it."""

    measurements: Measurements | None = None

    @classmethod
    def fit(cls, cells: pd.Series, tasks: Tensor | None, y: np.ndarray) -> Self:
        """From the training rows' cells, tasks and targets."""
        if tasks is None:
            return cls(str(cells.name))
        return cls(str(cells.name), Measurements.fit(molecule_identities(cells), tasks, y))

    @property
    def features(self) -> list[str]:
        return [f"{self.name}: {descriptor}" for descriptor in DESCRIPTORS]

    @property
    def blocks(self) -> list[Block]:
        blocks = [Block(kind="fingerprint", width=SLOTS, bins=BINS)]
        if known := self.measurements:
            blocks.append(Block(kind="measurements", width=known.width, bins=known.tasks))
        return blocks

    def describe(self) -> str:
        known = ", and with their targets in other tasks" if self.measurements else ""
        return f"molecules, as fingerprints and descriptors{known}"

    def encode(self, cells: pd.Series, options: ParseOptions, tasks: Tensor | None = None) -> Tensor:
        rows, molecules = _molecules(cells)
        identity, descriptors, bins, counts = (
            torch.from_numpy(molecules[name].copy()) for name in MOLECULE.fields or ()
        )
        x = torch.empty(len(rows), len(DESCRIPTORS) + sum(block["width"] for block in self.blocks), dtype=torch.float32)
        for piece in torch.arange(len(rows)).split(piece_size(x.shape[1])):  # in place, as `x` may be large
            own = torch.from_numpy(rows)[piece]
            parts = [descriptors[own], pack(bins[own], counts[own])]
            if self.measurements:
                parts.append(self.measurements.look_up(identity[own], None if tasks is None else tasks[piece]))
            x[piece] = torch.cat(parts, 1)
        return x

    def unfamiliar(self, below: Tensor, above: Tensor) -> Tensor:
        return (below | above)[:, : len(DESCRIPTORS)].any(1)


def molecule_identities(cells: pd.Series) -> np.ndarray:
    """A whole number for each cell, which all spellings of its molecule share."""
    rows, molecules = _molecules(cells)
    return molecules["identity"][rows]


def _molecules(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's position among the distinct strings, and their records."""
    rows, distinct = as_text(cells).factorize()
    smiles = distinct.tolist()
    keys, recipe = [digest(text.encode()) for text in smiles], (rdkit_version(), BINS, MOLECULE)
    molecules = as_rows(cached("molecules", recipe, keys, lambda new: featurize([smiles[i] for i in new])), MOLECULE)
    if (failed := molecules["identity"][rows] == 0).any():
        too_long = len(smiles[rows[failed.argmax()]]) > MAX_LENGTH
        cause = f"is longer than {MAX_LENGTH:,} characters" if too_long else "is not a SMILES that RDKit can parse"
        others = f" The column has {failed.sum():,} such cells." if failed.sum() > 1 else ""
        raise InputError(f"{quote_cell(cells, failed)} {cause}. Correct the cell or delete the row.{others}")
    return rows, molecules
