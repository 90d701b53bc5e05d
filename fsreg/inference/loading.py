import re
from os import PathLike
from typing import Any

import torch

from fsreg.blueprint import instantiate
from fsreg.inference.checkpoint import read_checkpoint
from fsreg.inference.model import TrainedModel


def load(path: str | PathLike[str], **arguments: Any) -> TrainedModel:
    """The trained model in a checkpoint, on the CPU and ready to predict.

    Args:
        arguments: Replace the model's own, for a module that cannot be rebuilt from its name: `backbone=MyNet()`.
    """
    checkpoint = read_checkpoint(path)
    blueprint = checkpoint["fsreg"]["model"]
    without_lightning = re.sub(r"^fsreg\.(?=\w+$)", "fsreg.inference.methods.", blueprint["class_path"])
    with torch.random.fork_rng(devices=[]):  # loading leaves the caller's random numbers alone
        model = instantiate({"class_path": without_lightning, "init_args": blueprint.get("init_args", {}) | arguments})
        model.blueprint = blueprint
        model.restore(checkpoint)
    return model.eval()
