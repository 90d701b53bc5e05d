import re
from os import PathLike
from typing import Any

import torch

from fsreg.blueprint import instantiate
from fsreg.errors import InputError
from fsreg.inference.checkpoint import read_checkpoint
from fsreg.inference.model import TrainedModel


def load(path: str | PathLike[str], **arguments: Any) -> TrainedModel:
    """The trained model in a checkpoint, on the CPU and ready to predict.

    Args:
        arguments: Replace the model's own, for a module that cannot be rebuilt from its name: `backbone=MyNet()`.
    """
    checkpoint = read_checkpoint(path)
    class_path = checkpoint["fsreg"]["model"]["class_path"]
    return rebuild(checkpoint, re.sub(r"^fsreg\.(?=\w+$)", "fsreg.inference.methods.", class_path), arguments)


def rebuild(checkpoint: dict[str, Any], class_path: str, arguments: dict[str, Any]) -> TrainedModel:
    """A checkpoint's model as the class at `class_path`, which is its own with or without Lightning."""
    blueprint = checkpoint["fsreg"]["model"]
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        model = instantiate({"class_path": class_path, "init_args": blueprint.get("init_args", {}) | arguments})
        if not isinstance(model, TrainedModel):
            raise InputError(f"the checkpoint names {class_path}, which is not a model of fsreg")
        model.blueprint = blueprint
        model.restore(checkpoint)
    return model.eval()
