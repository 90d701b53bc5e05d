"""What the speed benchmarks share: making fsreg's runs and the textbook loop from the same config."""

import contextlib
import io
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks import textbook
from fsreg.cli import run
from fsreg.datamodules.base import EpisodicData
from fsreg.episodes import Episodes
from fsreg.inputs.schema import Standardizer
from fsreg.runs.folder import RunFolder
from fsreg.runs.settings import Settings

TRAIN = [sys.executable, str(Path(__file__).parents[1] / "train.py")]
FEW_SCORES = "--data.test_tasks=2 --data.validation_tasks=2"
_BACKBONES = {(1,): textbook.mlp, (1, 100, 100): textbook.dilated_net, (1, 128, 128): textbook.strided_net}

Row = list[str]
"""The work, the baseline's figure, fsreg's, and their ratio."""


def compare(work: str, baseline: float, ours: float, unit: str = "ms") -> Row:
    scale = 1e3 if unit == "ms" else 1
    figures = [f"{float(f'{scale * seconds:.3g}'):g} {unit}" for seconds in (baseline, ours)]
    return [work, *figures, f"{float(f'{baseline / ours:.3g}'):g}x"]


def alone(work: str, figure: str) -> Row:
    return [work, "", figure, ""]


@dataclass
class Bench:
    """Where benchmarks run, with the folder of data sets and a folder for their runs."""

    device: torch.device
    data: Path
    scratch: Path
    numbers: Any = field(default_factory=itertools.count)

    def new_folder(self) -> RunFolder:
        return RunFolder(self.scratch / str(next(self.numbers)))

    def arguments(self, config: str) -> list[str]:
        """`config` is a config's name, then any flags. The data set's path and the device are added."""
        name, *flags = config.split()
        dataset = name.rpartition("/")[2].split("_")[0]
        path = [f"--data.path={self.data / dataset}"] if (self.data / dataset).exists() else []
        return [f"--config={name}", *flags, *path, f"--trainer.accelerator={self.device.type}"]

    def settings(self, config: str) -> Settings:
        return Settings("fit", self.arguments(config))

    def fit(self, config: str) -> RunFolder:
        """The `fit` command, with its default logging."""
        folder = self.new_folder()
        with contextlib.redirect_stdout(io.StringIO()):
            run(["fit", *self.arguments(config), f"--run_dir={folder.path}"])
        return folder

    def clock(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def seconds(self, work: Callable[[], object], repeats: int = 1) -> float:
        """The median time of `work`."""
        times = []
        for _ in range(repeats):
            start = self.clock()
            work()
            times.append(self.clock() - start)
        return statistics.median(times)

    def standardized(self, data: EpisodicData, episodes: Episodes) -> Episodes:
        return Standardizer(data.schema)(episodes).to(self.device)

    def train_textbook(self, config: str, steps: int, tasks: int = 1) -> tuple[textbook.Textbook, float]:
        """The textbook loop, batched if a step has several `tasks`, on a paper's data; and its seconds a task."""
        data = self.settings(f"{config} --data.tasks_per_step={tasks}").datamodule
        shape = data.schema.shape
        model = textbook.Textbook(_BACKBONES[shape](), shape, warped="nggp" in config, batched=tasks > 1).to(
            self.device
        )
        model.step(self.standardized(data, data.training_batch(0)))
        batches = (self.standardized(data, data.training_batch(step)) for step in range(1, steps + 1))
        return model, sum(self.seconds(lambda batch=batch: model.step(batch)) for batch in batches) / (steps * tasks)


def process(*command: object) -> tuple[float, float]:
    """The wall time of a whole process, and its peak memory in GB."""
    report = "import resource, subprocess as s, sys; s.run(sys.argv[1:], check=True, capture_output=True); "
    report += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    start = time.perf_counter()
    peak = subprocess.run([sys.executable, "-c", report, *map(str, command)], check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, int(peak) / (1e9 if sys.platform == "darwin" else 1e6)
