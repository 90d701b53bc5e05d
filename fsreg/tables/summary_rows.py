"""A spreadsheet's totals and averages, which would pass for more points, far from all others."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fsreg.errors import InputError
from fsreg.tables.cells import matches, plain_floats, text_array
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
        labels = text.filter(labelled)
        # Excel calls the subtotal of the group `A0` "A0 Total".
        group = pc.replace_substring_regex(labels, rf"(?i) ({_TOTAL}|average)$", "")
        certain = np.array(pc.is_in(group, text.filter(~labelled)), bool) & (labelled.mean() < 0.3)
        if position == 0 and labelled[-len(labels) :].all() and len(labels.unique()) == len(labels) < len(frame) - 1:
            certain |= matches(labels, rf"(?i)({_WORD if len(frame) > 20 else _TOTAL}):?") & (len(labels) < 9)
        if certain.mean() >= 0.5 or (certain := _summarize_others(frame, labelled, options) >= 0.5).mean() >= 0.5:
            labelled[labelled] = certain
            raise InputError(f"{quote_cell(cells, labelled)} marks a summary of other rows. Delete all such rows.")
    last = np.arange(len(frame)) == len(frame) - 1
    if len(frame) > 8 and _summarize_others(frame, last, options, labelled=False)[0] == 1:
        raise InputError(f"{locate(frame.iloc[:, 0], last)}: this row is a summary, the sum of all others. Delete it.")


@np.errstate(over="ignore", invalid="ignore")
def _summarize_others(
    frame: pd.DataFrame, rows: np.ndarray, options: ParseOptions, labelled: bool = True
) -> np.ndarray:
    """For each of `rows`, the share of its numbers that are the sum or mean of the rows above, below or all around.

    Without a label only sums count, since the centre point of a designed experiment is the mean of the others.
    """
    places = np.flatnonzero(rows)
    run = np.cumsum(~rows)[places]  # rows such as a sum and a mean may follow one another
    edges = np.unique([0, *run, (~rows).sum()])
    before = edges[np.maximum(np.searchsorted(edges, run) - 1, 0)]
    after = edges[np.minimum(np.searchsorted(edges, run) + 1, len(edges) - 1)]
    starts, ends = np.array([before, run, 0 * run]), np.array([run, after, 0 * run + edges[-1]])
    agreeing, judged = np.zeros(starts.shape), np.zeros(len(places))
    for _, cells in frame.iloc[:, -_JUDGED_COLUMNS:].items():
        try:
            if np.isnan(
                parse_numbers(
                    cells.iloc[places[:100]], ParseOptions(options.decimal or options.shown_decimal or "point")
                ).values
            ).all():
                continue
            values = parse_numbers(cells, options).values
        except InputError:  # reported where the column is read, if it is
            continue
        own, others = values[rows], values[~rows]
        known = np.isfinite(others)
        if known.sum() < 2 or not (spread := others[known].std()):
            continue
        totals, counts = (np.append(0, part.cumsum()) for part in (np.where(known, others, 0), known))
        total, count = totals[ends] - totals[starts], counts[ends] - counts[starts]
        for summary in [total, total / np.maximum(count, 1)][: 1 + labelled]:
            rounded = np.any([np.isclose(own, summary.round(digits), rtol=1e-9, atol=0) for digits in range(9)], axis=0)
            exact = np.isclose(own, summary, rtol=1e-7, atol=0)
            agreeing += (count > 1) & (own != 0) & (exact | rounded & (np.abs(own - summary) < 0.05 * spread))
        judged += np.isfinite(own)
        if not labelled and agreeing.max() < judged[0]:
            break
    return agreeing.max(0) / np.maximum(judged, 1 if labelled else 2)
