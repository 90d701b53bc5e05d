"""`predict` and `suggest`: a trained model and tables in, and a table out."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from fsreg.errors import InputError
from fsreg.lazy import import_quickly
from fsreg.tables.formats import DateOrder, DecimalMark
from fsreg.tables.writing import check_output

_SUFFIXES = {"output": (".csv", ".parquet"), "plot": (".png", ".pdf", ".svg")}
_DESCRIPTIONS = {
    "predict": "Add mean, std, median, quantiles and a caution to a table's rows.",
    "suggest": "Choose which rows of a table to measure next, to find a task's highest or lowest target.",
}


def main(command: str, argv: list[str]) -> None:
    parser = ArgumentParser(f"fsreg {command}", description=_DESCRIPTIONS[command])
    parser.add_argument("--ckpt_path", type=_path, required=True, help="the trained model")
    (_add_predict_arguments if command == "predict" else _add_suggest_arguments)(parser)
    add = parser.add_argument
    add("--output", type=_path, required=True, help="the .csv or .parquet file to write")
    add("--task_column", help="by default the one in training, or `task`; tables without it are a single task")
    add("--target", help="the support's target column; by default the one in training")
    add("--prefix", default="", help="put before the names of the added columns")
    add("--decimal", choices=get_args(DecimalMark), help="the decimal mark; by default that of the table or training")
    add("--date_order", choices=get_args(DateOrder), help="how to read 01/02/2024; by default as in training")
    add("--sheet", help="the sheet of a workbook; by default the visible one that has the model's columns")
    add("--encoding", help="the encoding of text files, such as cp1252; by default UTF-8")
    options = parser.parse_args(argv)
    _check_outputs(options)
    # Imported late, so that --help and a mistyped path answer at once.
    getattr(import_quickly("fsreg.runs.table_files"), f"{command}_file")(**vars(options))


def _add_predict_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--support", type=_path, help="a table or folder of rows whose target is known; a task with none gets the prior"
    )
    add("--query", type=_path, required=True, help="a table or folder of rows to predict")
    add("--quantiles", type=float, nargs="+", default=[0.05, 0.95], help="their levels; by default 0.05 0.95")
    add("--plot", type=_path, help="also draw the first tasks in this .png, .pdf or .svg file")
    add("--plot_column", help="the plot's horizontal axis; by default the input that the median follows most")
    add("--trainer.accelerator", dest="accelerator", choices=("cpu", "cuda", "gpu"), default="cpu", help="default: cpu")
    add("--trainer.devices", dest="devices", default="1", help="devices a node, which share the rows; -1 for all GPUs")
    add("--trainer.num_nodes", dest="num_nodes", type=int, default=1, help="nodes, as started by torchrun or srun")
    add("--trainer.precision", dest="precision", default="32-true", help="32-true, bf16-mixed or 16-mixed")


def _add_suggest_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--support", type=_path, help="a table of the task's rows that are measured so far, if any")
    add("--candidates", type=_path, required=True, help="a table of the experiments to choose from")
    add("--goal", choices=("max", "min"), required=True, help="whether a high or a low target is sought")
    add("--count", type=int, default=1, help="how many to choose, to be run together; by default 1")


def _check_outputs(options: Namespace) -> None:
    paths = {name: value for name, value in vars(options).items() if isinstance(value, Path)}
    for name in _SUFFIXES.keys() & paths.keys():
        check_output(paths[name], [path for other, path in paths.items() if other not in _SUFFIXES])
        if paths[name].suffix.lower() not in _SUFFIXES[name]:
            raise InputError(f"{paths[name]} must end in {' or '.join(_SUFFIXES[name])}.")


def _path(text: str) -> Path:
    return Path(text).expanduser()
