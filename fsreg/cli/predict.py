"""`predict`: a support table and a query table in, the query's rows with their predictions out."""

import logging
import math
from argparse import ArgumentParser, Namespace
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import pandas as pd

from fsreg.cli import import_quickly
from fsreg.errors import InputError
from fsreg.tables.names import listing, matching_columns
from fsreg.tables.reading import read_chunks, read_table
from fsreg.tables.rows import LabelledRows, labelled_rows
from fsreg.tables.values import DateOrder, DecimalMark, Spelling
from fsreg.tables.writing import check_output, write_csv

if TYPE_CHECKING:
    from fsreg.models.predictor import Predictor

log = logging.getLogger(__name__)

_CELLS_AT_ONCE = 2**21
_BYTES_AT_ONCE = 2**27
_PICTURES = (".png", ".pdf", ".svg")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def parse(argv: list[str]) -> Namespace:
    parser = ArgumentParser("fsreg predict", description="Add mean, std, median, q05 and q95 to a table's rows.")
    add = parser.add_argument
    add("--ckpt_path", type=_path, required=True, help="the trained model")
    add(
        "--support", type=_path, help="a table or folder of rows whose target is known; a task with none gets the prior"
    )
    add("--query", type=_path, required=True, help="a table or folder of rows to predict")
    add("--output", type=_path, required=True, help="the CSV file to write")
    add("--task_column", help="by default the one in training, or `task`; tables without it are a single task")
    add("--target", help="the support's target column; by default the one in training")
    add("--prefix", default="", help="put before the names of the added columns")
    add("--decimal", choices=get_args(DecimalMark), help="the decimal mark of 1,234, if the table does not show it")
    add("--date_order", choices=get_args(DateOrder), help="how to read 01/02/2024, if the table does not show it")
    add("--plot", type=_path, help="also draw the first tasks in this .png, .pdf or .svg file")
    add("--plot_column", help="the plot's horizontal axis; by default the input that the median follows most")
    add("--trainer.accelerator", dest="accelerator", choices=("cpu", "cuda", "gpu"), default="cpu", help="default: cpu")
    add("--trainer.devices", dest="devices", default="1", help="devices a node, which share the rows; -1 for all GPUs")
    add("--trainer.num_nodes", dest="num_nodes", type=int, default=1, help="nodes, as started by torchrun or srun")
    add("--trainer.precision", dest="precision", default="32-true", help="32-true, bf16-mixed or 16-mixed")
    options = parser.parse_args(argv)
    inputs = [path for path in (options.ckpt_path, options.support, options.query) if path]
    for output, suffixes in [(options.output, (".csv",)), (options.plot, _PICTURES)]:
        if output is not None:
            check_output(output, inputs)
            if output.suffix.lower() not in suffixes:
                raise InputError(f"{output} must end in {' or '.join(suffixes)}.")
    return options


def main(argv: list[str]) -> None:
    options = parse(argv)
    # Imported late, so that --help and a mistyped path answer at once.
    import_quickly("lightning")
    from fsreg.checkpoint import load
    from fsreg.runs.devices import launch_fabric
    from fsreg.table_prediction import SUMMARIES, TablePredictor, table_encoder

    model = load(options.ckpt_path)
    given = {name: value for name in ("decimal", "date_order") if (value := getattr(options, name))}
    trained = getattr(model.schema.encoder, "columns", None)
    spelling = replace(getattr(trained, "spelling", Spelling()), **given)
    encoder, target = table_encoder(model.schema.encoder, spelling), options.target or model.schema.target
    support, task_column = _read_support(options, model, target, spelling)
    fabric = launch_fabric(options.accelerator, options.devices, options.num_nodes, options.precision)
    predictor = TablePredictor(model, encoder, support, task_column, fabric)

    def predicted() -> Iterator[pd.DataFrame]:
        for position, query in enumerate(_query_blocks(options.query, task_column, math.prod(model.schema.shape))):
            if taken := [options.prefix + name for name in SUMMARIES if options.prefix + name in query.columns]:
                raise InputError(f"{options.query} already has the columns {listing(taken)}. Set --prefix predicted_.")
            summaries = predictor.predict(query)
            if options.plot and position == 0 and fabric.is_global_zero:
                from fsreg.tables.plot import plot_predictions

                columns = getattr(encoder, "columns", None)
                drawn = {
                    "columns": columns,
                    "across": options.plot_column,
                    "task_column": task_column,
                    "target": target,
                }
                plot_predictions(query, summaries, support, options.plot, **drawn)
            yield query.assign(**{options.prefix + name: summaries[name].to_numpy() for name in summaries})

    if not fabric.is_global_zero:
        deque(predicted(), maxlen=0)
        return
    rows = write_csv(predicted(), options.output)
    if predictor.unsupported and model.posterior is None:
        log.warning("Rows whose task has no support got the prior: %s.", f"{predictor.unsupported:,}")
    log.info("Wrote %s rows to %s.", f"{rows:,}", options.output)


def _read_support(
    options: Namespace, model: "Predictor", target: str, spelling: Spelling
) -> tuple[LabelledRows | None, str | None]:
    """The support's rows, and the task column if the tables have one."""
    task_column = options.task_column or model.schema.task_column or (None if model.schema.ordinary else "task")
    tables = [next(read_chunks(options.query, file_column=task_column))]
    if options.support is not None:
        if not model.regressor.conditions_on_support:
            raise InputError(f"{type(model).__name__} knows only the rows that it was trained on: leave out --support.")
        tables.append(read_table(options.support, file_column=task_column))
    if task_column and not options.task_column and not any(matching_columns(table, task_column) for table in tables):
        if model.schema.task_column:
            log.warning("There is no column %r, so all rows are one task. See --task_column.", task_column)
        task_column = None
    if options.support is None:
        return None, task_column
    if model.schema.ordinary:
        log.warning("The support takes the place of the rows that the model was trained on.")
    support = labelled_rows(tables[1], target=target, task_column=task_column, spelling=spelling)
    for reason in support.left_out:
        log.warning(reason)
    return support, task_column


def _query_blocks(path: Path, task_column: str | None, features: int) -> Iterator[pd.DataFrame]:
    """The query in blocks that bound the memory, and are large since each factorises its tasks' supports anew."""
    waiting: list[pd.DataFrame] = []
    most = max(1, _BYTES_AT_ONCE // (8 * features))

    def joined() -> Iterator[pd.DataFrame]:
        block = pd.concat(waiting)
        block.attrs = waiting[0].attrs
        waiting.clear()
        return (block.iloc[start : start + most] for start in range(0, len(block), most))

    cells = rows = 0
    for chunk in read_chunks(path, file_column=task_column):
        waiting.append(chunk)
        cells, rows = cells + chunk.size, rows + len(chunk)
        if cells >= _CELLS_AT_ONCE:
            yield from joined()
            cells = 0
    if not rows:
        raise InputError(f"{path} has a header and no rows, so there is nothing to predict.")
    if waiting:
        yield from joined()
