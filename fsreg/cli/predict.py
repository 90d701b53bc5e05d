"""`predict`: a support table and a query table in, the query's rows with their predictions out."""

from argparse import ArgumentParser
from pathlib import Path
from typing import get_args

from fsreg.errors import InputError
from fsreg.lazy import import_quickly
from fsreg.tables.formats import DateOrder, DecimalMark
from fsreg.tables.writing import check_output

_PICTURES = (".png", ".pdf", ".svg")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def main(argv: list[str]) -> None:
    parser = ArgumentParser(
        "fsreg predict", description="Add mean, std, median, quantiles and a caution to a table's rows."
    )
    add = parser.add_argument
    add("--ckpt_path", type=_path, required=True, help="the trained model")
    add(
        "--support", type=_path, help="a table or folder of rows whose target is known; a task with none gets the prior"
    )
    add("--query", type=_path, required=True, help="a table or folder of rows to predict")
    add("--output", type=_path, required=True, help="the .csv or .parquet file to write")
    add("--task_column", help="by default the one in training, or `task`; tables without it are a single task")
    add("--target", help="the support's target column; by default the one in training")
    add("--quantiles", type=float, nargs="+", default=[0.05, 0.95], help="their levels; by default 0.05 0.95")
    add("--prefix", default="", help="put before the names of the added columns")
    add("--decimal", choices=get_args(DecimalMark), help="the decimal mark; by default that of the table or training")
    add("--date_order", choices=get_args(DateOrder), help="how to read 01/02/2024; by default as in training")
    add("--sheet", help="the sheet of a workbook; by default the visible one that has the model's columns")
    add("--encoding", help="the encoding of text files, such as cp1252; by default UTF-8")
    add("--plot", type=_path, help="also draw the first tasks in this .png, .pdf or .svg file")
    add("--plot_column", help="the plot's horizontal axis; by default the input that the median follows most")
    add("--trainer.accelerator", dest="accelerator", choices=("cpu", "cuda", "gpu"), default="cpu", help="default: cpu")
    add("--trainer.devices", dest="devices", default="1", help="devices a node, which share the rows; -1 for all GPUs")
    add("--trainer.num_nodes", dest="num_nodes", type=int, default=1, help="nodes, as started by torchrun or srun")
    add("--trainer.precision", dest="precision", default="32-true", help="32-true, bf16-mixed or 16-mixed")
    options = parser.parse_args(argv)
    inputs = [path for path in (options.ckpt_path, options.support, options.query) if path]
    for output, suffixes in [(options.output, (".csv", ".parquet")), (options.plot, _PICTURES)]:
        if output is not None:
            check_output(output, inputs)
            if output.suffix.lower() not in suffixes:
                raise InputError(f"{output} must end in {' or '.join(suffixes)}.")
    # Imported late, so that --help and a mistyped path answer at once.
    import_quickly("fsreg.runs.table_files").predict_file(**vars(options))
