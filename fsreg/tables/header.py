"""Which of a file's first rows is the header, and the names in it."""

import logging
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fsreg.errors import InputError
from fsreg.tables.names import UNNAMED, listing, name_key

log = logging.getLogger(__name__)

HEAD_ROWS = 200
MAX_COLUMNS = 10_000

Rows = Sequence[Sequence[str]]
_NUMBER = re.compile(r"\s*[+-]?[\d.,]*\d([eE][+-]?\d+)?\s*")


def usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells in a filled row, and how many rows have it."""
    widths = Counter(len(row) for row in rows if "".join(row).strip())
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def count_numbers(row: Sequence[str]) -> int:
    return sum(map(bool, map(_NUMBER.fullmatch, row)))


def count_names(row: Sequence[str], expected: Sequence[str]) -> int:
    return len(set(map(name_key, expected)) & set(map(name_key, row))) if expected else 0


def find_header(place: object, rows: Rows, expected: Sequence[str]) -> int:
    """The position of the row that has the most of the `expected` names, or else of the first that fills the table."""
    width, _ = usual_width(rows)
    if not width:
        raise InputError(f"{place} is empty. A table needs a header row and rows of data.")
    positions = [position for position, row in enumerate(rows) if len(row) == width and "".join(row).strip()]
    filled = np.array([[bool(cell.strip()) for cell in rows[position]] for position in positions])
    in_use = filled.mean(0) > 0.5
    in_use[0] = False  # pandas and R leave their row labels without a name
    first = positions[filled[:, in_use].sum(1).argmax()]
    numbers = count_numbers(rows[first])

    def words(position: int) -> int:
        return sum(bool(cell.strip()) for cell in rows[position]) - count_numbers(rows[position])

    named = {
        position: count_names(row, expected) for position, row in enumerate(rows[: first + max(30, 10_000 // width)])
    }
    if found := [position for position in named if named[position] and count_numbers(rows[position]) <= numbers]:
        return max(found, key=lambda position: (named[position], words(position)))
    # If the first full row has numbers, the header above it left a column without a name.
    return first - 1 if first and numbers and 2 * words(first - 1) > in_use.sum() else first


def column_names(place: object, line: int, header: Sequence[str], body: Rows) -> dict[int, str]:
    """The name of the column at each position, but for those that have neither a name nor cells in `body`."""
    names = {position: name for position, cell in enumerate(header) if (name := cell.lstrip("\ufeff").strip())}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise InputError(f"{place}, line {line}: the header repeats {listing(repeated)}. Name each column once.")
    taken = set(names.values())
    for position in range(len(header)):
        if position not in names and any(row[position].strip() for row in body if position < len(row)):
            name = f"{UNNAMED}{position}"
            while name in taken:  # pandas has saved its index more than once
                name += ".1"
            names[position] = name
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{place} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}. Give each point a row.")
    return dict(sorted(names.items()))


def report_unread(place: object, what: str, lines: Sequence[int]) -> None:
    if len(lines):
        more = f" and {len(lines) - 5:,} more" if len(lines) > 5 else ""
        numbers = ", ".join(map(str, lines[:5]))
        log.warning("%s, line%s %s%s: not read, as %s.", place, "s" * (len(lines) > 1), numbers, more, what)
