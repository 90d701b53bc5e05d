import csv
import errno
import os
import subprocess
import sys
from pathlib import Path

import torch
from lightning import Trainer

from fsreg.inference.checkpoint import read_checkpoint
from fsreg.inputs import Vectors
from fsreg.inputs.schema import Schema
from fsreg.runs.quiet import quiet_lightning

SEED = int(os.environ.get("FSREG_TEST_SEED", 0))  # another CPU acts like another seed, so tests must hold for any
ROOT = Path(__file__).parents[1]
TRAIN = [sys.executable, str(ROOT / "train.py")]
QUICK = [
    f"--seed_everything={SEED}",
    "--data.test_tasks=4",
    "--data.validation_tasks=4",
    "--trainer.enable_progress_bar=false",
]


def unit_schema(features=1):
    """A schema that scales nothing."""
    scaling = {"x_mean": [0.0] * features, "x_scale": [1.0] * features, "y_mean": 0.0, "y_std": 1.0}
    return Schema(encoder=Vectors([f"x{i}" for i in range(features)]), shape=(features,), **scaling)


def perturb(module, amount=0.3):
    """Move every parameter off its starting value, where many terms vanish."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(amount * torch.randn_like(parameter))
    return module


def train(model, data, steps, **options):
    """Through a plain Lightning Trainer."""
    bare = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    with quiet_lightning():
        trainer = Trainer(max_steps=steps, **bare | {"accelerator": "cpu", "num_sanity_val_steps": 0} | options)
        trainer.fit(model, datamodule=data)
    return model


def run_process(*command, **options):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def weights(run_dir, name="last"):
    return read_checkpoint(Path(run_dir, "checkpoints", f"{name}.ckpt"))["state_dict"]


def logged(run_dir, column):
    """A column of metrics.csv, by step."""
    rows = csv.DictReader(Path(run_dir, "metrics.csv").read_text().splitlines())
    return {int(row["step"]): float(row[column]) for row in rows if row[column]}


def full_disk(*args):
    raise OSError(errno.ENOSPC, "No space left on device")
