"""Devices for work that needs no Trainer."""

from typing import Any

from lightning import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException

from fsreg.errors import InputError
from fsreg.models.base import check_precision
from fsreg.runs.quiet import quiet_lightning


def launch_fabric(accelerator: str, devices: str, num_nodes: int, precision: Any) -> Fabric:
    """Start this command's other ranks, or join those that torchrun or srun started."""
    alone = (devices, num_nodes) == ("1", 1)  # then a SLURM allocation of another shape is no concern of ours
    with quiet_lightning():
        try:
            fabric = Fabric(
                accelerator="cpu" if accelerator == "cpu" else "cuda",  # Apple's GPUs have no float64
                devices=devices,
                num_nodes=num_nodes,
                precision=precision,
                plugins=[LightningEnvironment()] if alone else None,
            )
        except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"trainer: {error}") from error
        check_precision(fabric.strategy.precision.precision)
        fabric.launch()
    return fabric
