"""Each function changes a checkpoint of one format, in place, into one of the next."""

import re
from typing import Any

import torch

from fsreg.lazy import public_path


def from_format_1(checkpoint: dict[str, Any]) -> None:
    stored, weights = checkpoint["fsreg"], checkpoint["state_dict"]
    stored["model"]["class_path"] = public_path(stored["model"]["class_path"])
    _callbacks_of_format_1(checkpoint.get("callbacks", {}), stored["config"].get("patience"))
    inflation = weights.pop("regressor.inflation", None)
    stored["calibration"] = {} if inflation is None else {"inflation": inflation.view(1, 1)}
    if "regressor.gp.raw_noise" in weights:
        for name in list(weights):
            weights[re.sub(r"^regressor\.(scaling|summary|neighbors)\.", r"regressor.adapters.\1.", name)] = (
                weights.pop(name)
            )
    schema = stored["schema"]
    schema["single_task"] = schema.pop("ordinary")
    schema["encoder"] = _encoder_of_format_1(schema["encoder"])


def _callbacks_of_format_1(states: dict[str, Any], patience: int | None) -> None:
    if state := states.get("Checkpoints"):
        loss, waited = state.pop("best_loss"), state.pop("since_best")
        state["best_scores"] = {"val/loss": loss}
        if patience is not None:
            stopping = {"wait_count": waited, "best_score": torch.tensor(loss), "patience": patience}
            states["EarlyStopping{'monitor': 'val/loss', 'mode': 'min'}"] = stopping | {"stopped_epoch": 0}


def _encoder_of_format_1(encoder: dict[str, Any]) -> dict[str, Any]:
    table = {"kind": "inputs.table.TableEncoder"}
    if "channels" in encoder:
        encoder = encoder | {"background": None}
    if encoder["kind"] == "table.ImageColumn":
        name, images = encoder.pop("column"), encoder | {"kind": "inputs.images.Images"}
        return table | {"columns": [{"kind": "inputs.image_column.ImageColumn", "name": name, "images": images}]}
    if encoder["kind"] != "table.TableColumns":
        return encoder | {"kind": f"inputs.{encoder['kind']}"}
    state = encoder["state"]
    written = state["spelling"] | {"kind": "tables.formats.ColumnFormat", "first_year": 1970}
    return table | {
        "columns": [_column_of_format_1(written, **column) for column in state["columns"]],
        "unused": [list(pair) for pair in state["unused"].items()],
        "target_format": written,
    }


def _column_of_format_1(written: dict[str, Any], name: str, kind: str, **old: Any) -> dict[str, Any]:
    shared = {"name": name} if kind == "category" else {"name": name, "format": written}
    return (
        shared
        | {
            "number": {"kind": "inputs.numbers.NumberColumn", "fill": old["fill"], "log_threshold": old["knee"]},
            "date": {"kind": "inputs.numbers.DateColumn", "fill": old["fill"], "cycles": old["cycles"]},
            "category": {
                "kind": "inputs.categories.CategoryColumn",
                "levels": old["levels"],
                "keep_case": old["keep_case"],
            },
        }[kind]
    )


MIGRATIONS = [from_format_1]
