"""The untuned table recipe: `python -m benchmarks.tables PART [FOLDER] [--only CASE ...]`.

quality FOLDER   against a mixed model, GPBoost, and boosting with a GP, on each table of the folder
search FOLDER    the regret of `suggest`
targets FOLDER   --targets y a b: several targets together against each alone
limits FOLDER    --limit 1: targets under it written as limits, against the exact ones
hazards          typos, unusual tasks, uneven noise, extrapolation and few tasks, on generated curves
honesty          the printed CRPS against that on fresh tasks, on generated curves
scale            the time and memory of whole commands, up to a million rows
"""

import logging
import statistics
import sys
import warnings
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks.harness import TRAIN, process
from benchmarks.tables import hazards as hazard_checks
from benchmarks.tables import protocol
from benchmarks.tables.outcomes import censored_over_exact, together_over_alone
from benchmarks.tables.product import Product


def show(*cells):
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def quality(product, cases, options):
    from benchmarks.tables.peers import PEERS

    show("Case", "fsreg's CRPS", "90% coverage", *PEERS, "Over the best peer's")
    ratios = []
    for case in cases:
        own, peers = protocol.score(case, product), [protocol.score(case, peer)["crps"] for peer in PEERS.values()]
        ratios.append(own["crps"] / min(peers))
        show(case.name, own["crps"], own["coverage_90"], *peers, ratios[-1])
    print(f"Geometric mean {statistics.geometric_mean(ratios):.3f}, worst {max(ratios):.3f}")
    training = statistics.median(results["train_seconds"] for results in product.results)
    print(f"Median fit: {statistics.median(product.seconds):.1f} CPU seconds in all, {training:.1f} s of training")


def search(product, cases, options):
    from benchmarks.tables.search import regrets

    for case in cases:
        found = regrets(case, product)
        show(case.name, *(f"{name}: {own.mean():.3g} ± {own.sem():.2g}" for name, own in found.items()))


def targets(product, cases, options):
    for case in cases:
        show(
            case.name,
            *(f"{name}: {ratio:.3f}" for name, ratio in together_over_alone(case, product, options.targets).items()),
        )


def limits(product, cases, options):
    show("Case", "CRPS over the exact run's", "Predicted share below the limit", "True share")
    for case in cases:
        show(case.name, *censored_over_exact(case, product, options.limit))


def hazards(product, cases, options):
    for name, value, low, high in hazard_checks.checks(product):
        show(name, float(value), f"{low:g} to {high:g}", "holds" if low <= value <= high else "FAILS")


def curves(random, tasks, rows=20):
    return pd.concat(
        [hazard_checks.fade(random, random.random(rows)).assign(task=f"t{i}") for i in range(tasks)], ignore_index=True
    )


def honesty(product, cases, options):
    show("Tasks", "Printed CRPS", "On 300 fresh tasks", "Ratio")
    for tasks in (10, 30, 100):
        printed, fresh = [], []
        for seed in range(4):
            random = np.random.default_rng([tasks, seed])
            model, new = product.fit(curves(random, tasks)), curves(random, 300)
            x, y = new.cycle.to_numpy().reshape(300, -1, 1), new.y.to_numpy().reshape(300, -1)
            scores = product.results[-1]["test"]["heldout"]
            n = scores["support"]
            printed.append(scores["crps"]["mean"])
            fresh.append(model.predict(x[:, :n], y[:, :n], x[:, n:]).crps(y[:, n:]).mean().item())
        show(tasks, np.mean(printed), np.mean(fresh), np.mean(printed) / np.mean(fresh))


def scale(product, cases, options):
    """The query's rows are shuffled, which is the costliest order."""
    show("Command", "Seconds", "Peak GB")
    for tasks in (1000, 10_000):
        with TemporaryDirectory() as folder:
            random = np.random.default_rng(0)
            frame = curves(random, tasks, 100).sample(frac=1, random_state=0)
            frame = frame.assign(
                kelvin=random.uniform(278, 318, len(frame)), kind=random.choice(list("abc"), len(frame))
            )
            support = frame.groupby("task").head(10)
            tables = {"all": frame, "support": support, "one": support[support.task == "t0"]}
            tables["candidates"] = frame.drop(columns=["task", "y"])[: 10 * tasks]
            for name, table in tables.items():
                table.to_csv(f"{folder}/{name}.csv", index=False)
            trained = f"--ckpt_path={folder}/run/checkpoints/best.ckpt --output={folder}/out.csv"
            data = f"--data.path={folder}/all.csv --data.task_column=task"
            both = f"--support={folder}/support.csv --query={folder}/all.csv"
            search = f"--support={folder}/one.csv --candidates={folder}/candidates.csv --goal=max --count=3"
            commands = {
                f"fit, {len(frame):,} rows": f"fit --config={product.config} {data} --run_dir={folder}/run",
                f"predict, {len(frame):,} rows": f"predict {trained} {both}",
                f"suggest 3 of {10 * tasks:,}": f"suggest {trained} {search}",
            }
            for name, command in commands.items():
                show(name, *process(*TRAIN, *command.split()))


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__, formatter_class=RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["quality", "search", "targets", "limits", "hazards", "honesty", "scale"])
    parser.add_argument("folder", nargs="?", type=Path, help="of CSV files with the columns `task` and `y`")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--targets", nargs="+")
    parser.add_argument("--limit", type=float)
    parser.add_argument("--config", default="table_nggp")
    options = parser.parse_args()
    if options.part in ("quality", "search", "targets", "limits") and options.folder is None:
        sys.exit("name the folder of tables")
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    cases = protocol.cases(options.folder) if options.folder else ()
    globals()[options.part](
        Product(options.config), [c for c in cases if c.name in (options.only or [c.name])], options
    )
