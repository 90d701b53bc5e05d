"""A spreadsheet's totals and averages, which would pass for more points, far from all others."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fsreg.errors import InputError
from fsreg.tables.cells import is_missing, matches, plain_floats, text_array
from fsreg.tables.formats import ParseOptions
from fsreg.tables.names import locate, quote_cell
from fsreg.tables.numbers import parse_numbers

_TOTAL = r"(grand |sub-?|sous-)?totals?|totale|totaal|sum|(zwischen|gesamt)?(summe|ergebnis)|gesamt|somme|suma|合[計计]"
_STATISTIC = r"average|avg|mean|median|mittelwert|moyenne|promedio|std|stdev|sd|min|max|count|all|overall"
_WORD = f"(?:{_TOTAL}|{_STATISTIC})"
_LABEL = rf"(?i)(.*[ _(-])?{_WORD}[.:)]?|{_WORD}[ :_(].*"
_JUDGED_COLUMNS = 30


def refuse_summary_rows(frame: pd.DataFrame, options: ParseOptions) -> None:
    """Refuse rows that are labelled as summaries and bear it out, and a last row that sums all the others.

    A label alone is not enough, since `Average` may be a grade, and `Total` a company.
    """
    if len(frame) < 3:
        return
    for position, (_, cells) in enumerate(frame.items()):
        if cells.dtype.kind in "iufbmM" or plain_floats(cells) is not None:
            continue
        if not (labelled := matches(text := text_array(cells), _LABEL)).any():
            continue
        found = _close_groups(frame, text, labelled) | (position == 0) & _end_table(text, labelled)
        if found.mean() < 0.5:
            agreeing, telling, judged = _agreement(frame, labelled, options, means=True)
            found = (2 * agreeing >= judged) & (agreeing > 0)
            found &= (telling > 0) | (found.sum() >= max(5, 0.9 * len(found)))
        if found.mean() >= 0.5:
            labelled[labelled] = found
            raise InputError(f"{quote_cell(cells, labelled)} marks a summary of other rows. Delete all such rows.")
    if len(frame) > 8:
        last = np.arange(len(frame)) == len(frame) - 1
        # Without a label only sums count, since the centre point of a designed experiment is the mean of the others.
        agreeing, _, judged = _agreement(frame, last, options, means=False)
        if agreeing[0] == judged[0] > 1:
            raise InputError(
                f"{locate(frame.iloc[:, 0], last)}: this row is a summary, the sum of the rest. Delete it."
            )


def _close_groups(frame: pd.DataFrame, text: pa.Array, labelled: np.ndarray) -> np.ndarray:
    """Which labels follow the rows of their group, as Excel's `A0 Total` follows those of `A0`."""
    labels, above = text.filter(labelled), text.take(np.maximum(np.flatnonzero(labelled) - 1, 0))
    groups = pc.replace_substring_regex(labels, rf"(?i) ({_TOTAL}|average)$", "")
    follow = np.array(pc.and_(pc.equal(groups, above), pc.not_equal(groups, labels)), bool)
    if len(labels) == 1:  # it may be a lone `Nitrogen total` below `Nitrogen`
        return follow & is_missing(frame[labelled].iloc[0]).any()
    return follow & (len(labels.unique()) == len(labels))


def _end_table(text: pa.Array, labelled: np.ndarray) -> np.ndarray:
    """Which labels stand, once each, in the last rows. In a short table only a total counts."""
    labels = text.filter(labelled)
    at_end = labelled[-len(labels) :].all() and len(labels.unique()) == len(labels) < len(text) - 1
    return at_end & matches(labels, rf"(?i)({_WORD if len(text) > 20 else _TOTAL}):?")


@np.errstate(over="ignore", invalid="ignore")
def _agreement(frame: pd.DataFrame, rows: np.ndarray, options: ParseOptions, *, means: bool) -> tuple[np.ndarray, ...]:
    """For each of `rows`, how many of its numbers are the sum or mean of the rows above, below or all around.

    Returns:
        That count; the same without small whole numbers, which often agree by chance; and how many numbers it has.
    """
    run = np.cumsum(~rows)[rows]  # rows such as a sum and a mean may follow one another
    edges = np.unique([0, *run, (~rows).sum()])
    before, after = (edges.take(np.searchsorted(edges, run) + step, mode="clip") for step in (-1, 1))
    starts, ends = np.array([before, run, 0 * run]), np.array([run, after, 0 * run + edges[-1]])
    agreeing, telling, judged = np.zeros(starts.shape), np.zeros(starts.shape), np.zeros(len(run))
    for values in _numbers(frame, rows, options):
        own, others = values[rows], values[~rows]
        known = np.isfinite(others)
        if known.sum() < 2 or not (spread := others[known].std()):
            continue
        totals, counts = (np.append(0, part.cumsum()) for part in (np.where(known, others, 0), known))
        total, count = totals[ends] - totals[starts], counts[ends] - counts[starts]
        agrees = np.zeros(starts.shape, bool)
        for summary in [total, total / np.maximum(count, 1)][: 1 + means]:
            rounded = np.any([np.isclose(own, summary.round(digits), rtol=1e-9, atol=0) for digits in range(9)], axis=0)
            agrees |= np.isclose(own, summary, rtol=1e-7, atol=0) | rounded & (np.abs(own - summary) < 0.05 * spread)
        agrees &= (count > 1) & (own != 0)
        agreeing += agrees
        telling += agrees & ((own % 1 != 0) | (np.abs(own) > 100))
        judged += np.isfinite(own)
        if not means and agreeing.max() < judged[0]:
            break
    return agreeing.max(0), telling.max(0), judged


def _numbers(frame: pd.DataFrame, rows: np.ndarray, options: ParseOptions) -> Iterator[np.ndarray]:
    """The values of the columns that have numbers in `rows`."""
    any_mark = ParseOptions(options.decimal or options.shown_decimal or "point")
    for _, cells in frame.iloc[:, -_JUDGED_COLUMNS:].items():
        with suppress(InputError):  # reported where the column is read, if it is
            if not np.isnan(parse_numbers(cells[rows].head(100), any_mark).values).all():
                yield parse_numbers(cells, options).values
