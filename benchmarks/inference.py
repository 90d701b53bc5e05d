"""Evaluation, prediction, data loading and start-up."""

import sys
from collections.abc import Iterator

import torch

import fsreg
from benchmarks.harness import FEW_SCORES, TRAIN, Bench, Row, alone, compare, process
from benchmarks.training import SPLINE
from fsreg.inference.model import TrainedModel


def trained(bench: Bench, config: str) -> TrainedModel:
    return fsreg.load(bench.fit(f"{config} {FEW_SCORES} --trainer.max_steps=100").best).to(bench.device)


def tasks(count: int, support: int = 5, query: int = 200) -> list[torch.Tensor]:
    x = 10 * torch.rand(count, support + query, 1) - 5
    return [x[:, :support], x[:, :support, 0].sin(), x[:, support:]]


def evaluation(bench: Bench) -> Iterator[Row]:
    """The NLL and the median of 200 queries, after 100 steps of training on either side."""
    data = bench.settings("paper/sines_nggp --data.test_tasks=100").datamodule
    batch = next(data.evaluation_batches("heldout"))
    model, (textbook, _) = trained(bench, "paper/sines_nggp"), bench.train_textbook("paper/sines_nggp", 100)
    standardized = bench.standardized(data, batch)

    def evaluate() -> object:
        prediction = model.predict(batch.support.x, batch.support.y, batch.query.x)
        return prediction.log_prob(batch.query.y), prediction.median

    baseline = bench.seconds(lambda: [textbook.evaluate(standardized, task) for task in range(20)]) / 20
    yield compare("NGGP (ODE): NLL and median of 200 queries", baseline, bench.seconds(evaluate, 3) / batch.tasks)


def prediction(bench: Bench) -> Iterator[Row]:
    configs = {"DKT": "paper/sines_dkt", "spline": f"paper/sines_nggp {SPLINE}", "ODE": "paper/sines_nggp"}
    models = {name: trained(bench, config) for name, config in configs.items()}

    def milliseconds(name: str, task: list[torch.Tensor], repeats: int, *, moments: bool = False) -> str:
        def predict() -> object:
            distribution = models[name].predict(*task)
            return (distribution.mean, distribution.std) if moments else distribution.quantile([0.05, 0.5, 0.95])

        return f"{float(f'{1e3 * bench.seconds(predict, repeats):.3g}'):g} ms"

    for name in models:
        yield alone(f"`predict`, {name}, 5 + 200 points: 3 quantiles", milliseconds(name, tasks(1), 50))
        yield alone(f"`predict`, {name}, 5 + 200 points: mean and std", milliseconds(name, tasks(1), 20, moments=True))
    for count, support, query in ((500, 5, 200), (5000, 5, 200), (1, 5, 100_000), (1, 5, 1_000_000), (500, 50, 200)):
        work = f"`predict`, spline, {count:,} × ({support} + {query:,}) points: 3 quantiles"
        yield alone(work, milliseconds("spline", tasks(count, support, query), 3))


def loading(bench: Bench) -> Iterator[Row]:
    for name in ("pose", "qmul", "power", "nasdaq", "eeg"):
        data = bench.settings(f"{name}_nggp").datamodule
        read = bench.seconds(lambda data=data: data.schema)
        batch = bench.seconds(lambda data=data: data.training_batch(0), 50)
        yield alone(f"Reading {name}; drawing a step's batch", f"{read:.2f} s; {1e3 * batch:.2f} ms")


def start_up(bench: Bench) -> Iterator[Row]:
    checkpoint = bench.fit(f"sines_nggp {FEW_SCORES} --trainer.max_steps=2").best
    commands = {
        "`fsreg --help`": [*TRAIN, "--help"],
        "`fsreg fit --help`": [*TRAIN, "fit", "--help"],
        "`import lightning` alone": [sys.executable, "-c", "import lightning"],
        "Import, `load` and one `predict`": [
            sys.executable,
            "-c",
            f"import fsreg; fsreg.load({str(checkpoint)!r}).predict([0.]).mean",
        ],
    }
    for work, command in commands.items():
        seconds, peak = min(process(*command) for _ in range(2))
        yield alone(work, f"{seconds:.2f} s, {peak:.2f} GB")
