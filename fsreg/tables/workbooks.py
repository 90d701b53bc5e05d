"""Excel workbooks to data frames whose cells keep their types, indexed by row number."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

from fsreg.errors import InputError
from fsreg.tables.cells import cell_text
from fsreg.tables.header import HEAD_ROWS, column_names, count_names, count_numbers, find_header, report_unread
from fsreg.tables.names import listing, name_key

MAX_UNPACKED_BYTES = 500_000_000

Sheet = Callable[[], Iterator[tuple[int, Sequence[Any]]]]
"""Gives the number and the cells of each row that has any. An empty cell is None, and rows may end early."""


def read_workbook(file: Path, sheet: str | None, expected: Sequence[str], cells: int) -> Iterator[pd.DataFrame]:
    """The rows below the header, about `cells` cells at a time. Yields at least once."""
    with file.open("rb") as stream:
        zipped = stream.read(2) == b"PK"
    with (_open_xlsx if zipped else _open_xls)(file) as (sheets, visible):
        if sheet is None:
            sheet = _choose_sheet(file, {name: sheets[name] for name in visible}, expected)
        elif not (alike := [name for name in sheets if name_key(name) == name_key(sheet)]):
            raise InputError(f"{file} has no sheet {sheet!r}. Its sheets are {listing(sheets)}.")
        elif sheet not in alike:
            sheet = alike[0]
        place = f"{file}, sheet {sheet!r}"
        lines, head = _head(sheets[sheet])
        position = find_header(place, head, expected)
        names = column_names(place, lines[position], head[position], head[position + 1 :])
        report_unread(place, "text above the header", lines[:position])
        rows, more = islice(sheets[sheet](), position + 1, None), True
        count = max(cells // len(names), cells // 4096, 1)
        while more:
            body, outside, taken = {}, [], 0
            for line, row in islice(rows, count):
                named = [_trimmed(row[at]) if at < len(row) else None for at in names]
                if len(row) - row.count(None) > sum(at < len(row) and row[at] is not None for at in names):
                    outside.append(line)
                if named.count(None) < len(named):
                    body[line] = named
                taken += 1
            report_unread(place, "a cell outside the named columns", outside)
            more = taken == count
            yield pd.DataFrame(list(body.values()), pd.Index(body, int), list(names.values()), dtype=object)


def _trimmed(cell: Any) -> Any:
    return cell.strip() or None if isinstance(cell, str) else cell


def _head(sheet: Sheet) -> tuple[list[int], list[list[str]]]:
    """The numbers of the first rows, and their cells as text, padded to one width."""
    rows = {line: ["" if cell is None else cell_text(cell) for cell in row] for line, row in islice(sheet(), HEAD_ROWS)}
    width = max(map(len, rows.values()), default=0)
    return list(rows), [row + [""] * (width - len(row)) for row in rows.values()]


def _choose_sheet(file: Path, sheets: dict[str, Sheet], expected: Sequence[str]) -> str:
    """The sheet whose header has the most of the `expected` names, with numbers below them if several do."""
    if len(sheets) == 1:
        return next(iter(sheets))
    scores = {}
    for name, sheet in sheets.items():
        _, head = _head(sheet)
        if any("".join(row).strip() for row in head):
            header, *body = head[find_header(file, head, expected) :]
            columns = [at for at, cell in enumerate(header) if not expected or count_names([cell], expected)]
            numbers = any(count_numbers([row[at] for at in columns]) for row in body)
            scores[name] = count_names(header, expected), numbers, bool(body)
    if not scores:
        raise InputError(f"{file} is empty. A table needs a header row and rows of data.")
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if expected and not scores[best[0]][0]:
        raise InputError(f"{file} has no column {listing(expected)} on any of its sheets, {listing(sheets)}.")
    if len(best) > 1:
        raise InputError(
            f"{file} has several sheets that could be the table: {listing(best)}. "
            "Choose one with --data.sheet, or with --sheet for `predict`."
        )
    return best[0]


@contextmanager
def _open_xls(file: Path) -> Iterator[tuple[dict[str, Sheet], list[str]]]:
    """The sheets of the older format, which are small enough to read whole, and the names of the visible ones."""
    import xlrd

    def value(cell: xlrd.sheet.Cell) -> Any:
        if cell.ctype == xlrd.XL_CELL_DATE:  # one below a day is a time
            return xlrd.xldate_as_datetime(cell.value, book.datemode) if cell.value >= 1 else timedelta(cell.value)
        return None if cell.ctype == xlrd.XL_CELL_ERROR or cell.value == "" else cell.value

    def rows(sheet: xlrd.sheet.Sheet) -> Iterator[tuple[int, Sequence[Any]]]:
        cells = ([value(cell) for cell in row] for row in sheet.get_rows())
        return ((line, row) for line, row in enumerate(cells, 1) if row.count(None) < len(row))

    try:
        book = xlrd.open_workbook(file, ragged_rows=True)
    except Exception as error:  # a damaged file can raise nearly anything
        raise ValueError(error) from error
    with book:
        visible = [sheet.name for sheet in book.sheets() if not sheet.visibility]
        yield {sheet.name: partial(rows, sheet) for sheet in book.sheets()}, visible


@contextmanager
def _open_xlsx(file: Path) -> Iterator[tuple[dict[str, Sheet], list[str]]]:
    """The sheets, which are streamed so that a far cell costs nothing, and the names of the visible ones."""
    from openpyxl.reader.excel import ExcelReader

    with file.open("rb") as stream, closing(ZipFile(stream)) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{file} unpacks to {size / 1e6:,.0f} MB; the limit is {MAX_UNPACKED_BYTES / 1e6:.0f}. "
                "Save the table as CSV or Parquet."
            )
        reader = ExcelReader(stream, read_only=True, data_only=True, keep_links=False)
        reader.read()
        members = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}

        def rows(name: str) -> Iterator[tuple[int, Sequence[Any]]]:
            sheet, merged = reader.wb[name], _merged_down(archive, members[name])
            sheet.reset_dimensions()  # the stated ones may be wrong either way
            running: list[tuple[int, int, Any]] = []
            for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
                if row.count(None) == len(row):
                    continue
                cells, running = list(row), [merge for merge in running if line <= merge[1]]
                for at, _, value in running:
                    cells += [None] * (at + 1 - len(cells))
                    cells[at] = value
                running += [(at, last, cells[at]) for at, last in merged.get(line, []) if at < len(cells)]
                yield line, cells

        sheets = reader.wb.worksheets
        visible = [sheet.title for sheet in sheets if sheet.sheet_state == "visible"]
        yield {sheet.title: partial(rows, sheet.title) for sheet in sheets}, visible


def _merged_down(archive: ZipFile, member: str) -> dict[int, list[tuple[int, int]]]:
    """For each row, the column and last row of the cells that are merged from it downwards, and so share its value.

    openpyxl lists them only for a sheet that it holds whole in memory.
    """
    from openpyxl.utils import range_boundaries

    merged = defaultdict(list)
    for cells in re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', archive.read(member)):
        left, top, right, bottom = range_boundaries(cells.decode())
        if left == right:
            merged[top].append((left - 1, bottom))
    return merged
