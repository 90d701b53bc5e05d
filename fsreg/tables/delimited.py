"""CSV and other text files to data frames of text, indexed by line."""

import csv
import io
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsreg.errors import InputError
from fsreg.tables.cells import TEXT
from fsreg.tables.header import HEAD_ROWS, Rows, column_names, count_names, find_header, report_unread, usual_width

log = logging.getLogger(__name__)

SEPARATORS = "\t;|,"  # the comma loses a tie, since it may be a decimal mark
_LONGEST_LINE = 1 << 22

Record = tuple[int, int, list[str]]
"""A row's first line, its last line and its cells."""


def read_delimited(file: Path, encoding: str | None, expected: Sequence[str], cells: int) -> Iterator[pd.DataFrame]:
    """The rows below the header, about `cells` cells at a time. Yields at least once."""
    with _open(file, encoding) as text:
        head = list(islice(io.StringIO(text.read(_LONGEST_LINE), newline=""), HEAD_ROWS))
    separator = _find_separator(file, head, expected)
    top = list(_records(file, head, separator))
    rows = [row for *_, row in top]
    position = find_header(file, rows, expected)
    header, body = rows[position], [row for row in rows[position + 1 :] if "".join(row).strip()]
    line = top[position][0]
    if _has_row_labels(header, body, separator, "".join(head[top[position][1] :])):
        log.warning("%s: the rows have one cell more than the header, so the first is taken as a row label.", file)
        header = ["", *header]
    while len(header) > usual_width(body)[0] > 0 and not header[-1].strip():  # a separator ends the header alone
        header = header[:-1]
    names = column_names(file, line, header, body)
    report_unread(file, "text above the header", [first for first, _, row in top[:position] if "".join(row).strip()])

    with _open(file, encoding) as text:
        records = islice(_records(file, iter(partial(text.readline, _LONGEST_LINE), ""), separator), position + 1, None)
        count, more = max(cells // len(header), cells // 4096, 1), True
        while more:
            lines, flat = _even_rows(file, records, count, len(header), separator)
            frame = _frame(file, lines, flat, len(header), names)
            frame.attrs["separator"], more = separator, len(lines) >= count
            yield frame


def _open(file: Path, encoding: str | None) -> TextIO:
    return io.TextIOWrapper(pa.input_stream(file), encoding=encoding or "utf-8-sig", newline="")


def _records(file: Path, lines: Iterable[str], separator: str) -> Iterator[Record]:
    reader, first = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for row in reader:
            yield first, reader.line_num, row
            first = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{file}, line {first}: a cell does not end ({error}). Is a closing quote missing?") from None


def _find_separator(file: Path, head: list[str], expected: Sequence[str]) -> str:
    """The separator that cuts the most lines into the same number of cells. Spaces count only if no other does."""
    cuts: dict[str, list[list[str]]] = {}
    for separator in f"{SEPARATORS} ":  # each line alone, so that a stray quote spoils only its own
        try:
            cuts[separator] = [next(_records(file, [line], separator))[2] for line in head if line.strip()]
        except InputError:  # a long line is one overlong cell to all separators but its own
            cuts[separator] = []

    def regularity(separator: str) -> int:
        width, rows = usual_width(cuts[separator])
        return rows if width > 1 else 0

    def names(separator: str) -> int:
        return max((count_names(row, expected) for row in cuts[separator][:30] if len(row) > 1), default=0)

    best = max(SEPARATORS, key=lambda separator: (names(separator), regularity(separator)))
    if not names(best) and 2 * regularity(best) < regularity(" "):
        whole = any(count_names([line.strip().strip('"')], expected) for line in head[:30])
        return " " if not whole and len(cuts[" "][0]) > 1 else ","
    only_numbers = all(re.fullmatch(r"[-\d,.\s]*", line) for line in head[1:])
    if best == "," and only_numbers and head and head[0].strip() and "," not in head[0]:
        return ";"  # one column of numbers with decimal commas
    return best if regularity(best) or names(best) else ","


def _has_row_labels(header: Sequence[str], body: Rows, separator: str, text: str) -> bool:
    """Whether each row starts with a label that the header does not name, as R's `write.table` writes them."""
    if usual_width(body)[0] != len(header) + 1 or not any(row[-1].strip() for row in body):
        return False
    labels = [row[0].strip() for row in body]
    if separator != "," or text.startswith('"'):
        return len(set(labels)) == len(labels) and not any(re.fullmatch(r"-?\d*[.,]\d+", label) for label in labels)
    return "." in text and labels == [str(row + 1) for row in range(len(body))]  # else a decimal comma may be the cause


def _even_rows(
    file: Path, records: Iterator[Record], count: int, width: int, separator: str
) -> tuple[list[int], list[str]]:
    """The lines of the next `count` rows, and their cells end to end."""
    lines: list[int] = []
    flat: list[str] = []
    blank = None
    for first, last, row in records:
        if last > first and any(_holds_rows(cell, width, separator) for cell in row):
            raise InputError(
                f"{file}, line {first}: a quote opens and takes in the rows up to line {last}. Close or delete it."
            )
        if len(row) != width or (width == 1 and row[0].isspace()):
            if not "".join(row).strip():
                blank = blank or first
                continue
            if len(row) < width or "".join(row[width:]).strip():
                raise InputError(
                    f"{file}, line {first}: {separator.join(row)[:60]!r} has {len(row)} cells, but the header has "
                    f"{width}. Correct or delete the line, name every column, and quote cells that hold {separator!r}."
                )
            del row[width:]
        if blank and width == 1:  # in a lone column, that is how a spreadsheet saves an empty cell
            lines += range(blank, first)
            flat += [""] * (first - blank)
        blank = None
        lines.append(first)
        flat += row
        if len(lines) >= count:
            break
    return lines, flat


def _holds_rows(cell: str, width: int, separator: str) -> bool:
    """Whether a cell of several lines has the separators of as many rows, and not as prose has them."""
    breaks = sum(bool(line.strip()) for line in cell.splitlines()[1:])
    if not breaks or cell.count(separator) < breaks * (width - 1):
        return False
    mark = re.escape(separator)
    number = rf"(?m)(^|{mark}) *-?[\d.]+ *({mark}|\r?$)"
    return width == 1 or bool(re.search(number if separator == " " else rf"{number}|{mark}\S", cell))


def _frame(file: Path, lines: list[int], flat: list[str], width: int, names: dict[int, str]) -> pd.DataFrame:
    """Name the columns, trim the cells and drop the empty rows."""
    cells, index = pc.utf8_trim_whitespace(pa.array(flat, pa.large_string())), np.array(lines, int)
    filled = np.array(pc.not_equal(cells, ""), bool).reshape(-1, width)
    report_unread(file, "a cell outside the named columns", index[np.delete(filled, list(names), 1).any(1)].tolist())
    kept = filled[:, list(names)].any(1) | (width == 1)  # in a lone column, an empty cell is still a row
    report_unread(file, "an empty row", index[~kept & (index < index[kept].max(initial=0))].tolist())
    starts = np.flatnonzero(kept) * width
    return pd.DataFrame({name: pd.array(cells.take(starts + at), TEXT) for at, name in names.items()}, index[kept])
