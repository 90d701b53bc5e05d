"""Each function changes a checkpoint of one format, in place, into one of the next."""

import re
from typing import Any

from fsreg.lazy import public_path


def from_format_1(checkpoint: dict[str, Any]) -> None:
    stored, weights = checkpoint["fsreg"], checkpoint["state_dict"]
    stored["model"]["class_path"] = public_path(stored["model"]["class_path"])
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


def _encoder_of_format_1(encoder: dict[str, Any]) -> dict[str, Any]:
    table = {"kind": "inputs.table.TableEncoder"}
    if encoder["kind"] == "table.ImageColumn":
        name, images = encoder.pop("column"), encoder | {"kind": "inputs.images.Images"}
        return table | {"columns": [{"kind": "inputs.image_column.ImageColumn", "name": name, "images": images}]}
    if encoder["kind"] != "table.TableColumns":
        return encoder | {"kind": f"inputs.{encoder['kind']}"}
    state = encoder["state"]
    return table | {
        "columns": [_column_of_format_1(**column) for column in state["columns"]],
        "unused": [list(pair) for pair in state["unused"].items()],
        "spelling": state["spelling"] | {"kind": "tables.values.Spelling"},
    }


def _column_of_format_1(name: str, kind: str, **old: Any) -> dict[str, Any]:
    return {"name": name} | {
        "number": {"kind": "inputs.numbers.NumberColumn", "fill": old["fill"], "log_threshold": old["knee"]},
        "date": {"kind": "inputs.numbers.DateColumn", "fill": old["fill"], "cycles": old["cycles"]},
        "category": {
            "kind": "inputs.categories.CategoryColumn",
            "levels": old["levels"],
            "keep_case": old["keep_case"],
        },
    }[kind]


MIGRATIONS = [from_format_1]
