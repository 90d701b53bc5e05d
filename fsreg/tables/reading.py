"""Files to data frames. Text stays text, and each row is indexed by its file and line."""

import csv
import io
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from fsreg.errors import InputError
from fsreg.tables.names import PLACE, listing, name_key, quote_cell
from fsreg.tables.values import TEXT, as_text

log = logging.getLogger(__name__)

SUFFIXES = (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".parquet", ".xlsx", ".xls")
SEPARATORS = "\t;|,"  # the comma loses a tie, since it may be a decimal mark
UNNAMED = "Unnamed: "
HEAD_ROWS = 200
BLOCK_BYTES = 1 << 21
MAX_COLUMNS = 10_000


def read_table(path: str | Path, *, file_column: str | None = None) -> pd.DataFrame:
    """Read a CSV, TSV, Parquet or Excel file, or a folder of them, without empty rows or a title above the header.

    Args:
        file_column: A column to fill with the file's name, in a folder's files that have no such column.
    """
    chunks = list(read_chunks(path, file_column=file_column))
    frame = pd.concat(chunks)
    frame.attrs = chunks[0].attrs
    _refuse_totals(frame)
    return frame


def read_chunks(path: str | Path, *, file_column: str | None = None) -> Iterator[pd.DataFrame]:
    """The rows of `read_table` a few megabytes at a time, with the first file's columns. Yields at least once."""
    path = Path(path).expanduser()
    columns: dict[str, str] = {}
    for file in table_files(path):
        for chunk in _read_file(file):
            if file_column and path.is_dir() and name_key(file_column) not in map(name_key, chunk.columns):
                chunk.insert(0, file_column, Path(file.name.removesuffix(".gz")).stem)
            chunk.attrs["source"] = str(path)
            if not path.is_dir():
                yield chunk
                continue
            own = {name_key(name): name for name in chunk.columns}
            columns = columns or own
            if own.keys() != columns.keys() or len(own) < chunk.shape[1]:
                raise InputError(
                    f"{file} has the columns {listing(chunk.columns)}, but the folder's first file has "
                    f"{listing(columns.values())}. Give all files the same columns, or move this one out."
                )
            yield chunk[[own[key] for key in columns]].set_axis(list(columns.values()), axis=1)


def table_files(path: Path) -> list[Path]:
    """The file itself, or the tables in a folder but for hidden files and Excel's lock files."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the path of a table, or of a folder of tables.")
    if not path.is_dir():
        return [path]
    visible = sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
    tables = [file for file in visible if file.name.lower().endswith(SUFFIXES) and file.is_file()]
    if not tables:
        raise InputError(f"{path} holds no table. Tables end in {', '.join(SUFFIXES)}.")
    if others := sorted(set(visible) - set(tables)):
        log.warning("%s: not read, since they are not tables: %s.", path, listing(file.name for file in others))
    return tables


def _read_file(file: Path) -> Iterator[pd.DataFrame]:
    reader = {".parquet": _read_parquet, ".xlsx": _read_excel, ".xls": _read_excel}.get(file.suffix.lower(), _read_text)
    try:
        for chunk in reader(file):
            lines = np.arange(len(chunk))
            chunk.index = pd.MultiIndex([[str(file)], chunk.index], [np.zeros_like(lines), lines], names=PLACE)
            yield chunk
    except InputError:
        raise
    except (OSError, ValueError, BadZipFile, csv.Error, pa.ArrowException) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(f'{file} is not UTF-8 text. Save it as "CSV UTF-8", Excel or Parquet.') from None
        raise InputError(f"{file} cannot be read as a table: {str(error)[:200]}") from None


def _read_parquet(file: Path) -> Iterator[pd.DataFrame]:
    with pyarrow.parquet.ParquetFile(file) as parquet:
        names = [name for name in parquet.schema_arrow.names if not name.startswith("__index_level_")]
        empty = [parquet.schema_arrow.empty_table().select(names)]
        line = 1
        for batch in parquet.iter_batches(columns=names) if parquet.metadata.num_rows else empty:
            chunk = batch.to_pandas(ignore_metadata=True, types_mapper=pd.ArrowDtype)
            yield chunk.set_axis(range(line, line + len(chunk)))
            line += len(chunk)


def _read_excel(file: Path) -> Iterator[pd.DataFrame]:
    sheets = pd.read_excel(file, sheet_name=None, header=None, dtype=str, keep_default_na=False)
    filled = [name for name, sheet in sheets.items() if sheet.size]
    if not filled:
        raise InputError(f"{file} is empty. A table needs a header row and rows of data.")
    if len(filled) > 1:
        log.warning("%s: read the sheet %r, and not %s.", file, filled[0], listing(filled[1:]))
    cells = sheets[filled[0]].fillna("").astype(TEXT)
    cells.index += 1
    header, names = _find_header(file, cells.head(HEAD_ROWS).to_numpy().tolist())
    yield _tidy(file, cells.iloc[header + 1 :], names)


def _read_text(file: Path) -> Iterator[pd.DataFrame]:
    with io.TextIOWrapper(pa.input_stream(file), encoding="utf-8-sig", newline="") as text:
        head = list(islice(iter(lambda: text.readline(BLOCK_BYTES), ""), HEAD_ROWS))
    separator, rows = _find_separator(head)
    header, names = _find_header(file, rows)
    uneven: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    labels = [str(position) for position in range(len(names))]
    batches = pyarrow.csv.open_csv(
        file,
        pyarrow.csv.ReadOptions(column_names=labels, block_size=BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
    )
    last_line = 0
    for batch in batches:
        for row in uneven:
            if row.number > header + 1 and row.text.strip(f" \t{separator}"):
                raise InputError(
                    f"{file}, line {row.number}: {row.text[:60]!r} has {row.actual_columns} cells, but the header on "
                    f"line {header + 1} has {len(names)}. Correct or delete the line, and quote cells that hold "
                    f"{separator!r}."
                )
        span = np.arange(last_line + 1, last_line + 1 + len(batch) + len(uneven))
        lines = span[~np.isin(span, [row.number for row in uneven])][: len(batch)]
        last_line = lines.max(initial=last_line)
        uneven[:] = [row for row in uneven if row.number > last_line]
        cells = batch.to_pandas(types_mapper={pa.string(): TEXT}.get).set_axis(lines)
        chunk = _tidy(file, cells[lines > header + 1], names)
        chunk.attrs["separator"] = separator
        yield chunk


def _find_separator(head: list[str]) -> tuple[str, list[list[str]]]:
    """The separator that cuts the most lines into the same number of cells, and the lines so cut."""
    cuts = {separator: list(csv.reader(head, delimiter=separator)) for separator in SEPARATORS}

    def regularity(separator: str) -> int:
        width, rows = _usual_width(cuts[separator])
        return rows if width > 1 else 0

    best = max(SEPARATORS, key=regularity)
    return (best, cuts[best]) if regularity(best) else (",", cuts[","])


def _usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells in a filled row, and how many rows have it."""
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _find_header(file: Path, rows: list[list[str]]) -> tuple[int, list[str | None]]:
    """The position of the first row that names every column in use, and its names; None for an empty column."""
    width, _ = _usual_width(rows)
    if not width:
        raise InputError(f"{file} is empty. A table needs a header row and rows of data.")
    if width > MAX_COLUMNS:
        raise InputError(f"{file} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Give each point a row.")
    positions = [position for position, row in enumerate(rows) if len(row) == width and "".join(row).strip()]
    filled = np.array([[bool(cell.strip()) for cell in rows[position]] for position in positions])
    in_use = filled.mean(0) > 0.5
    in_use[0] = False  # pandas and R leave their row labels without a name
    first = int(filled[:, in_use].sum(1).argmax())
    header = positions[first]
    above = next((row for row in reversed(rows[:header]) if "".join(row).strip()), [])
    if width != len(above) >= width / 2 and rows[header][-1].strip(" -").replace(".", "", 1).isdigit():
        raise InputError(
            f"{file}, line {header + 1} has {width} cells, but the header above it has {len(above)}. "
            "Name every column, and quote numbers that hold a decimal comma."
        )
    names = [
        _unquote(cell.strip()) or (f"{UNNAMED}{position}" if filled[first:, position].any() else None)
        for position, cell in enumerate(rows[header])
    ]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{file}, line {header + 1}: the header repeats {listing(repeated)}. Name each column once.")
    return header, names


def _unquote(name: str) -> str:
    return name[1:-1].strip() if name.startswith('"') and name.endswith('"') else name


def _tidy(file: Path, cells: pd.DataFrame, names: list[str | None]) -> pd.DataFrame:
    """Name the columns, trim the cells and drop the empty rows."""
    columns = {}
    for name, (_, column) in zip(names, cells.items(), strict=True):
        column = column.str.strip()
        if name is not None:
            columns[name] = column
        elif (stray := (column != "").to_numpy(bool)).any():
            log.warning("%s, line %d: a cell outside the named columns is ignored.", file, column.index[stray][0])
    frame = pd.DataFrame(columns)
    return frame[(frame != "").any(axis=1)]


def _refuse_totals(frame: pd.DataFrame) -> None:
    """A spreadsheet's totals would pass for one more point, far from all others."""
    label = r"(?i)(grand )?(totals?|sum|average|mean):?"
    first = frame.iloc[:, 0]
    if as_text(first.tail(1)).str.fullmatch(label).any() and (totals := as_text(first).str.fullmatch(label)).sum() == 1:
        raise InputError(f"{quote_cell(first, totals)} starts a row of totals. Delete the row.")
