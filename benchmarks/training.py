"""Training speed: tasks per second, how it grows with the sizes, and time to a given quality."""

import math
import statistics
from collections.abc import Iterator
from functools import cache
from typing import Any

from lightning import Callback

import fsreg
from benchmarks.harness import FEW_SCORES, TRAIN, Bench, Row, alone, compare, process
from fsreg.runs.folder import RunFolder

SPLINE = "--model.warp=fsreg.nn.warps.SplineWarp"
COMPILED = "--model.warp.compile=true"

# The work, the paper's config, further flags, tasks a step, steps, and tasks of the textbook loop.
CASES = [
    ("DKT, sines", "sines_dkt", "", 1, 2000, 1000),
    ("DKT, sines", "sines_dkt", "", 32, 1000, 1000),
    ("NGGP (ODE), sines", "sines_nggp", "", 1, 500, 100),
    ("NGGP (ODE), sines", "sines_nggp", "", 7, 300, 100),
    ("NGGP (ODE), sines", "sines_nggp", "", 32, 300, 100),
    ("NGGP (ODE, compiled), sines", "sines_nggp", COMPILED, 1, 500, 100),
    ("NGGP (ODE, compiled), sines", "sines_nggp", COMPILED, 32, 300, 100),
    ("NGGP (spline), sines", "sines_nggp", SPLINE, 32, 500, 100),
    ("DKT, QMUL", "qmul_dkt", "", 1, 500, 100),
    ("DKT, QMUL", "qmul_dkt", "", 8, 100, 100),
    ("NGGP (ODE), QMUL", "qmul_nggp", "", 1, 200, 20),
    ("NGGP (ODE), QMUL", "qmul_nggp", "", 8, 100, 20),
    ("NGGP (spline), QMUL", "qmul_nggp", SPLINE, 8, 100, 20),
    ("DKT, pose", "pose_dkt", "", 10, 20, 50),
    ("NGGP (ODE), pose", "pose_nggp", "", 10, 20, 30),
    ("NGGP (spline), pose", "pose_nggp", SPLINE, 10, 20, 30),
]


def seconds_a_task(bench: Bench, config: str, tasks: int, steps: int) -> float:
    flags = f"{config} {FEW_SCORES} --data.tasks_per_step={tasks}"
    if COMPILED in config:  # compiling is paid once a process, and is shown on its own
        bench.fit(f"{flags} --trainer.max_steps=2")
    return bench.fit(f"{flags} --trainer.max_steps={steps}").read_results()["train_seconds"] / (steps * tasks)


def throughput(bench: Bench) -> Iterator[Row]:
    baseline = cache(lambda config, tasks: bench.train_textbook(f"paper/{config}", tasks)[1])
    for work, config, flags, tasks, steps, textbook_tasks in CASES:
        ours = seconds_a_task(bench, f"paper/{config} {flags}", tasks, steps)
        yield compare(f"{work}, {tasks} a step", baseline(config, textbook_tasks), ours)
    settings = bench.settings(f"paper/sines_nggp {FEW_SCORES} --data.tasks_per_step=32")
    options = {"max_steps": 300, "accelerator": bench.device.type, "run_dir": bench.new_folder().path}
    ours = fsreg.fit(settings.model, settings.datamodule, **options)["train_seconds"] / (300 * 32)
    yield compare("NGGP (ODE), sines, 32 a step, from Python", baseline("sines_nggp", 100), ours)


def against_batched(bench: Bench) -> Iterator[Row]:
    """Both sides take 32 tasks a step, and the same number of steps, since an ODE stiffens as it trains."""
    for work, config, steps in (("DKT", "paper/sines_dkt", 1000), ("NGGP (ODE)", "paper/sines_nggp", 200)):
        turns = [
            (bench.train_textbook(config, steps, 32)[1], seconds_a_task(bench, config, 32, steps)) for _ in range(9)
        ]
        yield compare(f"{work}, sines", *map(statistics.median, zip(*turns, strict=True)))


def growth(bench: Bench) -> Iterator[Row]:
    """A step of the spline NGGP with each size ten times the usual one."""
    usual = f"paper/sines_nggp {SPLINE} --model.objective=predictive"
    sizes = {
        "32 tasks of 5 + 5 points, 40 features": ("", 32),
        "320 tasks": ("", 320),
        "50 support points": ("--data.support=50", 32),
        "50 query points": ("--data.query=50", 32),
        "400 features": ("--model.backbone.features=400", 32),
    }
    for name, (flags, tasks) in sizes.items():
        yield alone(
            f"A step of {name}", f"{1e3 * tasks * seconds_a_task(bench, f'{usual} {flags}', tasks, 100):.3g} ms"
        )


class Reached(Exception):
    pass


class StopAt(Callback):
    def __init__(self, nll: float) -> None:
        self.nll = nll

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.callback_metrics["val/nll"] <= self.nll:
            raise Reached


def time_to_quality(bench: Bench) -> Iterator[Row]:
    """Wall time until our recipe's validation NLL reaches the one that the textbook loop ends with."""
    for name, tasks, interval in (("mixed_sines", 1000, 20), ("pose", 500, 20)):
        model, seconds = bench.train_textbook(f"paper/{name}_nggp", tasks)
        few = "--data.validation_tasks=50"
        data = bench.settings(f"paper/{name}_nggp {few}").datamodule
        batches = [bench.standardized(data, batch) for batch in data.evaluation_batches("validation")]
        nll = statistics.fmean(model.evaluate(batch, task)[0] for batch in batches for task in range(batch.tasks))
        nll += math.log(data.schema.y_std)
        settings = bench.settings(f"{name}_nggp {few}")
        trainer = vars(settings.made.trainer) | {"callbacks": [StopAt(nll)], "val_check_interval": interval}
        start = bench.clock()
        try:
            fsreg.fit(settings.model, settings.datamodule, run_dir=bench.new_folder().path, **trainer)
            yield alone(f"Time to quality, {name}: NLL {nll:.2f}", "not reached")
        except Reached:
            work = f"Time to quality, {name}: NLL {nll:.2f} after {tasks} tasks"
            yield compare(work, seconds * tasks, bench.clock() - start, unit="s")


def whole_commands(bench: Bench) -> Iterator[Row]:
    """Short runs of our recipes as a user starts them, from start-up to the test score."""
    for config, steps, metric in (("mixed_sines_nggp", 200, "nll"), ("pose_nggp", 400, "mse")):
        folder: RunFolder = bench.new_folder()
        arguments = bench.arguments(f"{config} --trainer.max_steps={steps}")
        seconds, peak = process(*TRAIN, "fit", *arguments, f"--run_dir={folder.path}")
        results = folder.read_results()
        score = f"test {metric} {results['test']['heldout'][metric]['mean']:.3g}"
        figure = f"{seconds:.1f} s ({results['train_seconds']:.1f} s training), {peak:.1f} GB"
        yield alone(f"`fit --config {config}`, {steps} steps: {score}", figure)
