"""Data frames to Parquet, or to a CSV file that is safe to open in a spreadsheet."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from pandas.api.types import is_numeric_dtype

from fsreg.errors import InputError
from fsreg.files import replacing
from fsreg.tables import FORMULA_START
from fsreg.tables.cells import TEXT
from fsreg.tables.numbers import PLAIN


def write_table(chunks: Iterable[pd.DataFrame], path: Path) -> int:
    """Write the chunks one after another, and return the number of rows. After a failure, `path` is as it was."""
    with writing(path) as file:
        return sum(map(len, (_as_parquet if path.suffix.lower() == ".parquet" else _as_csv)(chunks, file)))


def _as_csv(chunks: Iterable[pd.DataFrame], file: BinaryIO) -> Iterator[pd.DataFrame]:
    for position, chunk in enumerate(chunks):
        header = _defuse(pd.Series(chunk.columns)).tolist() if position == 0 else False
        cells = pd.concat([_defuse(column) for _, column in chunk.reset_index(drop=True).items()], axis=1)
        cells.to_csv(file, header=header, index=False, lineterminator="\r\n")
        yield chunk


def _as_parquet(chunks: Iterable[pd.DataFrame], file: BinaryIO) -> Iterator[pd.DataFrame]:
    with ExitStack() as stack:
        writer = None
        for chunk in chunks:
            mixed = chunk.columns[chunk.dtypes == "object"]  # a workbook's column may hold any type
            table = pa.Table.from_pandas(chunk.astype(dict.fromkeys(mixed, TEXT)), preserve_index=False)
            table = table.replace_schema_metadata()
            writer = writer or stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
            writer.write_table(table.cast(writer.schema))
            yield chunk


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse a path that is one of the inputs under any name, or that lies in a folder of input tables."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of the file to write.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path} cannot be written: {folder} is not a folder that you may write to.")
    for source in inputs:
        if any(place.exists() and source.exists() and place.samefile(source) for place in (path, path.parent)):
            raise InputError(f"Writing {path} would change the input {source}. Choose another place.")


def _defuse(column: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula. Signed numbers are left alone."""
    if is_numeric_dtype(column):
        return column
    text = column.astype(TEXT).fillna("")
    risky = text.str.match(FORMULA_START) & ~text.str.fullmatch(f"(?:{PLAIN})")
    return text.mask(risky, "'" + text)


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    try:
        with replacing(path) as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}. Close it, or choose another place.") from None
