"""FS-Mol (Stanley et al., 2021): ChEMBL assays, from the published folders or archive, or from three CSV files."""

import gzip
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from fsreg.datamodules.sources.download import Remote, locate
from fsreg.datamodules.sources.files import UNPACKING_ERRORS
from fsreg.errors import InputError
from fsreg.tables.names import PLACE, find_column, quote_cell

PARTS = ("train", "valid", "test")
ARCHIVE = Remote("https://figshare.com/ndownloader/files/31345321", "fs-mol.tar")
ASSAY_LIST = Remote("https://raw.githubusercontent.com/microsoft/FS-Mol/main/datasets/fsmol-0.1.json", "fsmol-0.1.json")


def read_fsmol(path: Path | None, *, download: bool) -> tuple[dict[str, pd.DataFrame], str]:
    """Each part's rows, with `task`, `smiles`, `y` and at least in the test `active`; and their source in words."""
    place = locate(path, ARCHIVE, download=download)
    folder = place if place.is_dir() else place.parent
    try:
        if tables := {part: file for part in PARTS for file in sorted(folder.glob(f"fsmol_{part}.csv*"))}:
            parts, source = {part: _read_table(file) for part, file in tables.items()}, f"FS-Mol, from {folder}"
        else:
            listed = folder / ASSAY_LIST.filename if path else locate(None, ASSAY_LIST, download=download)
            names = json.loads(listed.read_text()) if listed.exists() else None
            parts = _read_published(place, names)
            source = f"FS-Mol, from {place}" + ("" if names else f": all its assays, as {listed} is missing")
    except InputError:
        raise
    except (*UNPACKING_ERRORS, ValueError, KeyError, TypeError) as error:
        raise InputError(f"Cannot read {place} as FS-Mol ({error!r}). If it is damaged, get it again.") from error
    if missing := [part for part in PARTS if part not in parts or parts[part].empty]:
        raise InputError(
            f"Found no regression assay of FS-Mol's part {missing[0]!r} in {place}. Point --data.path at the archive, "
            "or at a folder with train/, valid/ and test/, or with fsmol_train.csv, fsmol_valid.csv and fsmol_test.csv."
        )
    find_column(parts["test"], "active")
    return {part: rows.sort_values("task", kind="stable") for part, rows in parts.items()}, source


def _read_table(file: Path) -> pd.DataFrame:
    rows = pd.read_csv(file, dtype={"task": str, "smiles": str, "y": float})
    rows.index, rows.attrs["source"] = _lines(str(file), len(rows), first=2), str(file)
    for cells in (find_column(rows, name) for name in ("task", "smiles", "y")):
        if (lacking := cells.isna() | cells.isin([np.inf, -np.inf])).any():
            raise InputError(f"{quote_cell(cells, lacking)} is no value. Fill the cell or delete the row.")
    return rows


def _read_published(place: Path, names: dict[str, list[str]] | None) -> dict[str, pd.DataFrame]:
    """The assays that report concentrations, as Chen, Tripp and Hernández-Lobato (2023) chose them."""
    assays: dict[str, list[pd.DataFrame]] = {}
    for file, content in _assay_files(place):
        part, task = file.parent.name, file.name.removesuffix(".jsonl.gz")
        if names is not None and task not in names[part]:
            continue
        records = [json.loads(line) for line in gzip.decompress(content).splitlines()]
        nanomolar = np.array([float(record["RegressionProperty"] or "nan") for record in records])
        are_percentages = (nanomolar <= 100).all()
        if np.isfinite(nanomolar).all() and (nanomolar > 0).all() and not are_percentages:
            columns = {"task": task, "smiles": [record["SMILES"] for record in records], "y": 9 - np.log10(nanomolar)}
            columns["active"] = [int(float(record["Property"])) for record in records]
            assays.setdefault(part, []).append(pd.DataFrame(columns, _lines(str(file), len(records), first=1)))
    return {part: pd.concat(frames) for part, frames in assays.items()}


def _assay_files(place: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    """One at a time, since together they take gigabytes."""

    def is_assay(file: PurePosixPath) -> bool:
        return file.parent.name in PARTS and file.match("[!.]*.jsonl.gz")

    if place.is_dir():
        for file in sorted([*place.glob("*/*.gz"), *place.glob("*/*/*.gz")]):
            if is_assay(name := PurePosixPath(file.as_posix())):
                yield name, file.read_bytes()
        return
    with tarfile.open(place) as archive:
        for member in archive:
            if member.isfile() and is_assay(PurePosixPath(member.name)) and (stream := archive.extractfile(member)):
                yield PurePosixPath(place.as_posix(), member.name), stream.read()


def _lines(file: str, count: int, *, first: int) -> pd.MultiIndex:
    return pd.MultiIndex.from_product([[file], range(first, first + count)], names=PLACE)
