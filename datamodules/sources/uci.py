"""Classical regression tables, from the UCI repository and two other collections."""

import io
import logging
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fsreg.datamodules.sources.download import Remote, locate
from fsreg.datamodules.sources.files import File, read_file, read_files
from fsreg.datamodules.sources.text import first_line, malformed, read_cells, refuse_where, select_cells, to_numbers
from fsreg.errors import InputError
from fsreg.tables.cells import as_text, is_missing

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Table:
    """Where a table is published, and in what format."""

    url: str
    columns: str  # separated by commas; in the file's order if it has no header
    target: str
    members: tuple[str, ...] = ()  # the files whose rows make the table, if `url` is an archive
    separator: str | None = None  # None: white space
    header: bool = False
    spare_columns: bool = False  # whether unnamed columns may follow
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def remote(self) -> Remote:
        return Remote(self.url, self.url.rpartition("/")[2])

    @property
    def names(self) -> list[str]:
        return self.columns.split(",")


def _numbered(stem: str, first: int, last: int) -> str:
    return ",".join(f"{stem}{number}" for number in range(first, last + 1))


UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
TABLES = {
    "abalone": Table(
        url=f"{UCI}/abalone/abalone.data",
        columns="sex,length,diameter,height,whole weight,shucked weight,viscera weight,shell weight,rings",
        target="rings",
        separator=",",
        categories={"sex": ("F", "I", "M")},
    ),
    "ailerons": Table(
        url="https://www.dcc.fc.up.pt/~ltorgo/Regression/ailerons.tgz",
        members=("ailerons.data", "ailerons.test"),
        columns="climbRate,Sgz,p,q,curPitch,curRoll,absRoll,diffClb,diffRollRate,diffDiffClb,"
        f"{_numbered('SeTime', 1, 14)},{_numbered('diffSeTime', 1, 14)},alpha,Se,goal",
        target="goal",
        separator=",",
    ),
    # This format is taken from other programs' loaders, and is untried on the publisher's file.
    "creep": Table(
        url="http://www.msm.cam.ac.uk/map/data/tar/creeprupt.tar",
        members=("taka",),
        columns=f"lifetime,rupture stress,{_numbered('column ', 2, 30)}",
        target="rupture stress",
        spare_columns=True,
    ),
    "housing": Table(
        url=f"{UCI}/housing/housing.data",
        columns="CRIM,ZN,INDUS,CHAS,NOX,RM,AGE,DIS,RAD,TAX,PTRATIO,B,LSTAT,MEDV",
        target="MEDV",
    ),
    "concrete": Table(
        url=f"{UCI}/concrete/compressive/Concrete_Data.xls",
        columns="cement,blast furnace slag,fly ash,water,superplasticizer,coarse aggregate,fine aggregate,age,"
        "concrete compressive strength",
        target="concrete compressive strength",
        header=True,
    ),
    # Y2, the cooling load, is a second target and would give Y1 away.
    "energy": Table(
        url=f"{UCI}/00242/ENB2012_data.xlsx", columns=f"{_numbered('X', 1, 8)},Y1", target="Y1", header=True
    ),
    "wine": Table(
        url=f"{UCI}/wine-quality/winequality-red.csv",
        columns="fixed acidity,volatile acidity,citric acid,residual sugar,chlorides,free sulfur dioxide,"
        "total sulfur dioxide,density,pH,sulphates,alcohol,quality",
        target="quality",
        separator=";",
        header=True,
    ),
}


def read_uci(name: str, path: Path | None, *, download: bool) -> tuple[pd.DataFrame, str]:
    """The complete rows of a table, in float64 or categorical columns, and the name of its target column."""
    if name not in TABLES:
        raise InputError(f"There is no table called {name!r}. Choose from {', '.join(TABLES)}.")
    table = TABLES[name]
    path = locate(path, table.remote, download=download)
    members = table.members or (table.remote.filename,)
    files = read_files(path, members) if len(members) > 1 else [read_file(path, members[0])]
    frame = pd.concat([_parse(file, table) for file in files])
    complete = frame.dropna().reset_index(drop=True)
    if complete.empty:
        raise malformed(files[0], "every row has a missing value")
    if len(complete) < len(frame):
        log.warning("%s: left out %d of %d rows for their missing values", path, len(frame) - len(complete), len(frame))
    return complete, table.target


def _parse(file: File, table: Table) -> pd.DataFrame:
    cells = _sheet_cells(file, table) if table.url.endswith((".xls", ".xlsx")) else _text_cells(file, table)
    return pd.DataFrame({name: _convert(column, table.categories.get(name)) for name, column in cells.items()})


def _text_cells(file: File, table: Table) -> pd.DataFrame:
    spare = [""] * (len(first_line(file).split(table.separator)) - len(table.names)) if table.spare_columns else []
    return read_cells(file, table.names, separator=table.separator, names=None if table.header else table.names + spare)


def _sheet_cells(file: File, table: Table) -> pd.DataFrame:
    try:
        sheet = pd.read_excel(io.BytesIO(file.content), dtype=str, keep_default_na=False)
    except Exception as error:  # each Excel engine has its own exceptions
        raise malformed(file, "it is not a whole Excel workbook") from error
    return select_cells(file, sheet.rename(columns=lambda name: str(name).partition("(")[0]), table.names, 2)


def _convert(cells: pd.Series, levels: tuple[str, ...] | None) -> np.ndarray | pd.Categorical:
    if levels is None:
        return to_numbers(cells)
    codes = pd.Index(levels).get_indexer(as_text(cells).str.upper())
    refuse_where(cells, (codes < 0) & ~is_missing(cells), f"is not {' or '.join(levels)}")
    return pd.Categorical.from_codes(codes, levels)
