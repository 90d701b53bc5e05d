"""The one way in for Python's labelled values: they become a data frame, with their names, index and types."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from fsreg.errors import InputError
from fsreg.tables.names import listing, name_key


def as_frame(table: Any, names: Iterable[str | None] = ()) -> pd.DataFrame:
    """A data frame, series, dict, list of dicts, structured array, or table of another library, as a data frame.

    Args:
        names: The columns that will be looked for. A level of the index that has such a name becomes a column,
            and a series that is indexed by such names is one row.
    """
    wanted = {name_key(name) for name in names if name}
    try:
        frame = _convert(table, wanted)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"these values do not make a table: {error}") from error
    if levels := [level for level in frame.index.names if level is not None and name_key(level) in wanted]:
        present = set(map(name_key, frame.columns))
        frame = frame.copy(deep=False)
        for level in levels:
            if name_key(level) not in present:
                frame[level] = frame.index.get_level_values(level)
    return frame


def row_labels(values: Any) -> pd.Index | None:
    """The index that the user gave these rows, if any."""
    parts = values.values() if isinstance(values, Mapping) else [values]
    return next((part.index for part in map(_indexed, parts) if isinstance(part, pd.Series | pd.DataFrame)), None)


def aligned(values: Any, index: pd.Index | None, what: str) -> Any:
    """A series or data frame in the order of `index`. Values with no index of their own go by position."""
    values = _indexed(values)
    if index is None or not isinstance(values, pd.Series | pd.DataFrame) or values.index.equals(index):
        return values
    if len(values) == len(index) and index.is_unique and values.index.is_unique and index.isin(values.index).all():
        return values.reindex(index)
    raise InputError(
        f"the index of {what} ({listing(values.index[:3])}, …) does not match that of its rows "
        f"({listing(index[:3])}, …). Give them the same index, or use `.to_numpy()` to pair them by position."
    )


def _indexed(cells: Any) -> Any:
    """A dict of cells, as `DataFrame.to_dict` makes them, is indexed by its keys."""
    return pd.Series(cells) if isinstance(cells, Mapping) else cells


def _convert(table: Any, wanted: set[str]) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        if table.columns.nlevels > 1:
            return table.set_axis([" ".join(map(str, name)).strip() for name in table.columns], axis=1)
        return table
    if isinstance(table, pd.Series):
        is_row = table.index.dtype.kind not in "iufM" and wanted & set(map(name_key, table.index))
        return pd.DataFrame([table.to_dict()]) if is_row else table.to_frame()
    if getattr(getattr(table, "dtype", None), "names", None):
        table = {name: table[name] for name in table.dtype.names}
    if not isinstance(table, Mapping):
        return pd.DataFrame(table.to_pandas() if hasattr(table, "to_pandas") else table)
    index = row_labels(table)
    columns = {name: _column(aligned(cells, index, repr(name))) for name, cells in table.items()}
    return pd.DataFrame(columns, index if any(map(pd.api.types.is_list_like, columns.values())) else [0])


def _column(cells: Any) -> Any:
    if hasattr(cells, "detach"):  # a tensor
        cells = cells.detach().cpu().tolist()
    if np.ma.is_masked(cells) and cells.dtype.kind in "iub":  # pandas would make floats of ids
        return np.where(cells.mask, None, cells.data.astype(object))
    if isinstance(cells, list | tuple) and any(cell is None for cell in cells):
        return np.array(cells, object)
    return cells
