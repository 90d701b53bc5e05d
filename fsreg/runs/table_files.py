"""A model's predictions and suggestions for the rows of a file. Only several processes need Lightning."""

import logging
import math
import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from fsreg.errors import CautionWarning, InputError
from fsreg.inference.cautions import summary
from fsreg.inference.loading import load
from fsreg.inference.model import TrainedModel
from fsreg.inputs.table import TableEncoder
from fsreg.nn.precision import network_dtype
from fsreg.pieces import piece_size
from fsreg.tables.reading import join_chunks, read_chunks, read_table
from fsreg.tables.writing import write_table

log = logging.getLogger(__name__)


def predict_file(
    ckpt_path: Path,
    support: Path | None,
    query: Path,
    output: Path,
    *,
    quantiles: Sequence[float],
    prefix: str,
    sheet: str | None,
    encoding: str | None,
    plot: Path | None,
    plot_column: str | None,
    accelerator: str,
    devices: str,
    num_nodes: int,
    precision: str,
    **options: Any,
) -> None:
    """What the `predict` command does. `options` are those of `TrainedModel.adapt_table`."""
    model, dtype = load(ckpt_path), network_dtype(precision)
    device, ranks = _launch("cpu" if accelerator == "cpu" else "cuda", devices, num_nodes)
    writes = ranks is None or ranks.is_global_zero
    reading = _reading(model, sheet, encoding, options)

    def predicted() -> Iterator[pd.DataFrame]:
        rows = _read_support(model, support, reading, options)
        adapted = model.to(device).adapt_table(rows, ranks=ranks, **options)
        cautions: Counter[str] = Counter()
        chunks = read_chunks(query, **reading)
        for position, block in enumerate(_blocks(query, chunks, math.prod(model.schema.shape))):
            result = model.predict_table(adapted, block, quantiles=quantiles, prefix=prefix)
            cautions.update(result[f"{prefix}caution"].value_counts().to_dict())
            if plot and position == 0 and writes:
                from fsreg.evaluation.table_plots import plot_table

                plot_table(adapted, result, plot, prefix=prefix, across=plot_column, quantiles=quantiles)
            yield result
        if writes and (line := summary(cautions)):
            log.warning("%s See the column %r.", line, f"{prefix}caution")

    quiet = warnings.catch_warnings(action="ignore", category=CautionWarning)  # one line stands for all blocks
    with quiet, torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        if writes:
            log.info("Wrote %s rows to %s.", f"{write_table(predicted(), output):,}", output)
        else:
            deque(predicted(), maxlen=0)


def suggest_file(
    ckpt_path: Path,
    support: Path | None,
    candidates: Path,
    output: Path,
    *,
    sheet: str | None,
    encoding: str | None,
    **options: Any,
) -> None:
    """What the `suggest` command does. `options` are those of `TrainedModel.suggest`."""
    model = load(ckpt_path)
    reading = _reading(model, sheet, encoding, options) | {"file_column": None}
    with warnings.catch_warnings(action="ignore", category=CautionWarning):
        chosen = model.suggest(
            _read_support(model, support, reading, options), read_table(candidates, **reading), **options
        )
    write_table([chosen], output)
    log.info("%s\nWrote them to %s.", chosen.to_string(index=False, float_format="{:.4g}".format, max_rows=20), output)


def _reading(model: TrainedModel, sheet: str | None, encoding: str | None, options: dict[str, Any]) -> dict[str, Any]:
    """The options with which to read a table of the model's inputs."""
    expected = TableEncoder.like(model.schema.encoder).column_names
    file_column = options["task_column"] or model.schema.task_column or "task"
    return {"expected": expected, "file_column": file_column, "sheet": sheet, "encoding": encoding}


def _read_support(
    model: TrainedModel, path: Path | None, reading: dict[str, Any], options: dict[str, Any]
) -> pd.DataFrame | None:
    expected = [*reading["expected"], *([] if model.schema.outcomes else [options["target"] or model.schema.target])]
    return None if path is None else read_table(path, **reading | {"expected": expected})


def _launch(accelerator: str, devices: str, num_nodes: int) -> tuple[torch.device, Any]:
    """This process's device and, if it is one of several, the Fabric that starts or joins the others."""
    if accelerator == "cuda" and not torch.cuda.is_available():
        raise InputError("trainer: this machine has no CUDA device, so set --trainer.accelerator cpu")
    if (devices, num_nodes) == ("1", 1):
        return torch.device(accelerator), None
    from lightning import Fabric

    from fsreg.runs.devices import check_processes, cluster_plugins
    from fsreg.runs.quiet import naming_trainer_errors, quiet_lightning

    with quiet_lightning():
        with naming_trainer_errors():
            fabric = Fabric(
                accelerator=accelerator,
                devices=devices,
                num_nodes=num_nodes,
                plugins=cluster_plugins(devices, num_nodes),
            )
        check_processes(len(getattr(fabric.strategy, "parallel_devices", [0])), num_nodes)
        fabric.launch()
    return fabric.device, fabric


def _blocks(path: Path, chunks: Iterator[pd.DataFrame], features: int) -> Iterator[pd.DataFrame]:
    """The query in blocks that bound the memory, and are large since each factorises its tasks' supports anew."""
    most, rows = 32 * piece_size(features), 0
    for first in chunks:
        waiting, most_waiting = [first], 4 * piece_size(first.shape[1])
        while sum(map(len, waiting)) < most_waiting and (chunk := next(chunks, None)) is not None:
            waiting.append(chunk)
        block = join_chunks(waiting)
        rows += len(block)
        yield from (block.iloc[start : start + most] for start in range(0, len(block), most))
    if not rows:
        raise InputError(f"{path} has a header and no rows, so there is nothing to predict.")
