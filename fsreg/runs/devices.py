"""Which processes make up a job, and that they are the ones that were asked for."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment

from fsreg.errors import FsregError, InputError, TrainingError

log = logging.getLogger(__name__)


def started_processes() -> tuple[str, int] | None:
    """Which launcher has started this job's processes, and how many. With none, the job starts its own."""
    if TorchElasticEnvironment.detect():
        return "torchrun", int(os.environ["WORLD_SIZE"])
    if SLURMEnvironment.detect() and (tasks := int(os.environ["SLURM_NTASKS"])) > 1:
        return "SLURM", tasks
    return None


def cluster_plugins(devices: Any, num_nodes: int) -> list[Any]:
    """The environment for a Trainer or a Fabric, where Lightning's own choice would go wrong."""
    if TorchElasticEnvironment.detect() or not SLURMEnvironment.detect():
        return []
    if started_processes() is None or (str(devices), num_nodes) == ("1", 1):
        return [LightningEnvironment()]  # in a job of one task, SLURM's would run one process for all the devices
    return [SLURMEnvironment(auto_requeue=False)]  # its requeue leaves a checkpoint that later jobs load by mistake


def check_processes(devices: int, num_nodes: int) -> None:
    """Refuse a job whose launcher has started more or fewer processes than it has devices."""
    asked, (launcher, started) = devices * num_nodes, started_processes() or ("", 0)
    # A batch script runs once, however many tasks it has, until `srun` starts a step.
    without_srun = launcher == "SLURM" and "SLURM_STEP_ID" not in os.environ and os.getenv("SLURM_PROCID", "0") == "0"
    if without_srun and asked == 1:
        log.warning("This job has %d SLURM tasks and uses one. For all, use srun and --config hardware/slurm.", started)
    elif launcher and asked != started:
        raise InputError(
            f"{launcher} has started {started} processes, and trainer.devices × trainer.num_nodes is {devices} × "
            f"{num_nodes}: make them agree, with one process for each device"
        )
    elif without_srun:
        log.warning("Waiting for the job's other tasks, which start only under srun.")
    elif not launcher and num_nodes > 1 and SLURMEnvironment.detect():
        raise InputError(f"a SLURM job of one task cannot use {num_nodes} nodes: see examples/train.sbatch")


def describe_devices(trainer: Trainer) -> str:
    device, ranks = trainer.strategy.root_device, trainer.world_size
    kind = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    nodes = f" on each of {trainer.num_nodes} nodes" if trainer.num_nodes > 1 else ""
    return f"{trainer.num_devices} × {kind}{nodes}, {ranks} rank{'s' * (ranks > 1)}, precision {trainer.precision}"


@contextmanager
def naming_lost_ranks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        # gloo raises a plain RuntimeError
        lost = isinstance(error, torch.distributed.DistError) or re.search(r"gloo.transport|by peer", str(error))
        if isinstance(error, FsregError) or not lost:
            raise
        raise TrainingError(
            "another rank has ended or cannot be reached: it may have been killed, or run out of memory. Repeat the "
            "command with its --run_dir to resume"
        ) from error
