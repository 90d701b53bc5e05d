"""Rerun every result, resuming where it stopped, and print the table: `python -m benchmarks.results --data FOLDER`."""

import argparse
import contextlib
import fnmatch
import io
import math
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fsreg.cli import report, run
from fsreg.errors import InputError, TrainingError
from fsreg.inference.checkpoint import read_checkpoint
from fsreg.runs.folder import RunFolder

QUICK, SLOW, HEADLINE = 3, 1, 2  # seeds for a run of under two minutes, for a longer one, and for one in the README
RATES = (0.0007, 0.002, 0.006, 0.018, 0.05)
SHORT_SEARCH = ("--trainer.max_steps=400", "--trainer.val_check_interval=200")
OUR_OPTIMIZER = ("--model.optimizer=muon", "--model.schedule=linear")
BASELINES = [
    "gp",
    "alpaca",
    "r2d2",
    "adkl",
    "maml",
    "feature_transfer_1",
    "feature_transfer_100",
    "cnp",
    "support_mean",
]


@dataclass
class Experiment:
    name: str
    seeds: int
    configs: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    folder: str | None = None
    search: tuple[str, ...] | None = None
    """Further flags of the runs whose validation loss chooses its learning rate among `RATES`, if any do."""

    def arguments(self, data: Path | None) -> list[str]:
        folder = self.folder or self.name.removeprefix("paper/").split("_")[0]
        path = [f"--data.path={data / folder}"] if data and (data / folder).exists() and folder != "gebco" else []
        return [
            *(f"--config={config}" for config in self.configs or [self.name]),
            *self.flags,
            *path,
            f"--name={self.name}",
        ]


def sines_baseline(name: str) -> Experiment:
    """With our recipe's batches and twice its steps."""
    has_network = name not in ("gp", "support_mean")
    flags = ("--data.tasks_per_step=32", "--data.query=15", "--trainer.max_steps=3000", *OUR_OPTIMIZER * has_network)
    search = () if has_network else None  # at full length, since a short run favours a rate that is unstable later
    return Experiment(f"sines_{name}", QUICK, ("data/sines", f"baselines/{name}"), flags, search=search)


def image_baselines(data: str) -> Iterator[Experiment]:
    """On our recipe's images and augmentation. Only the kernel methods get `turn`: with it, the rest stay at chance."""
    for name in ("gp", "support_mean"):
        yield Experiment(f"{data}_{name}", SLOW, (f"data/{data}_augmented", f"baselines/{name}"))
    variants = [(name, name, "convolutional", ()) for name in BASELINES[1:-1]]
    variants += [(f"mr_{name}", name, "meta_regularized", ()) for name in ("maml", "cnp")]
    if data == "pose":
        decayed = ("feature_transfer_1", "cnp")
        variants += [(f"{name}_decay", name, "convolutional", ("--model.weight_decay=0.1",)) for name in decayed]
        variants += [("cnp_bayesian", "cnp", "convolutional", ("--model.bayesian=true",))]
    for title, name, backbone, flags in variants:
        configs = (f"data/{data}_augmented", f"baselines/{name}", f"baselines/{backbone}")
        unturned = () if name in ("alpaca", "r2d2", "adkl") else ("--data.augmentation.turn=0",)
        search = SHORT_SEARCH if data == "pose" else None
        training = ("--trainer.max_steps=2800", "--model.weight_decay=0", *OUR_OPTIMIZER) if search else ()
        yield Experiment(f"{data}_{title}", SLOW, configs, (*training, *unturned, *flags), search=search)


def on_table(config: str, table: str, seeds: int, folder: str) -> Experiment:
    return Experiment(config.replace("uci", table), seeds, (config,), (f"--data.table={table}",), folder)


SMALL = ("sines", "mixed_sines", "bimodal_sines", "power", "nasdaq", "eeg")
TDGP_TABLES = ("housing", "concrete", "energy", "wine")
PLAN = [
    *(Experiment(f"{data}_{model}", QUICK) for data in SMALL for model in ("dkt", "nggp")),
    *(Experiment(f"{data}_dkt", SLOW) for data in ("pose", "qmul", "qmul_narrow")),
    *(Experiment(name, HEADLINE) for name in ("pose_nggp", "pose_circular", "qmul_nggp", "qmul_narrow_nggp")),
    Experiment("pose_nggp_bf16", SLOW, ("pose_nggp",), ("--trainer.precision=bf16-mixed",)),
    *(on_table(f"uci_{model}", table, QUICK, table) for table in ("abalone", "ailerons") for model in ("dkt", "nggp")),
    *(Experiment(f"paper/{data}_nggp", QUICK) for data in ("nasdaq", "eeg")),
    *(Experiment(f"paper/{data}_nggp", SLOW) for data in (*SMALL[:4], "qmul", "qmul_narrow", "pose")),
    *(on_table("paper/uci_nggp", table, SLOW, table) for table in ("abalone", "ailerons")),
    Experiment("paper/sines_dkt", SLOW),
    *map(sines_baseline, BASELINES),
    Experiment("sines_tdgp", QUICK),
    Experiment("synthetic_tdgp", 5),
    Experiment("gebco_tdgp", HEADLINE),
    Experiment("gebco_tdgp_unwarped", SLOW, ("gebco_tdgp",), ("--model.warp=null",)),
    *(Experiment(f"gebco_{model}", SLOW) for model in ("sgp", "dkl", "dgp", "dnsgp", "dkt", "nggp")),
    *(Experiment(f"gebco_tiles_{model}", SLOW) for model in ("dkt", "nggp", "tdgp")),
    *(Experiment(f"paper/{data}_tdgp", SLOW) for data in ("synthetic", "gebco")),
    *(on_table(config, table, SLOW, "uci") for config in ("uci_tdgp", "paper/uci_tdgp") for table in TDGP_TABLES),
    *image_baselines("pose"),
    *image_baselines("qmul"),
]


def fit_quietly(*arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        run(["fit", *arguments, "--trainer.logger=false", "--trainer.enable_progress_bar=false"])


def validation_loss(arguments: list[str], rate: float) -> float:
    with tempfile.TemporaryDirectory() as folder:
        try:
            fit_quietly(*arguments, "--data.test_tasks=2", f"--model.lr={rate}", f"--run_dir={folder}")
        except TrainingError:
            return math.inf
        return read_checkpoint(RunFolder(Path(folder)).best)["callbacks"]["Checkpoints"]["best_scores"]["val/loss"]


def fit(experiment: Experiment, *, data: Path | None, runs: Path, seeds: int) -> None:
    arguments, home = experiment.arguments(data), runs / experiment.name
    try:
        if experiment.search is not None:
            if not (chosen := home / "rate.txt").exists():
                home.mkdir(parents=True, exist_ok=True)
                chosen.write_text(str(min(RATES, key=partial(validation_loss, [*arguments, *experiment.search]))))
            arguments.append(f"--model.lr={chosen.read_text()}")
        for seed in range(min(experiment.seeds, seeds)):
            if not RunFolder(folder := home / f"seed{seed}").results.exists():
                fit_quietly(*arguments, f"--seed_everything={seed}", f"--run_dir={folder}")
                print(f"finished {folder}", file=sys.stderr)
    except (InputError, TrainingError) as error:
        print(f"failed {experiment.name}: {error}", file=sys.stderr)


def one_thread() -> None:
    import torch

    torch.set_num_threads(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds pose/, qmul/ and so on; without it, data is downloaded")
    parser.add_argument("--runs", type=Path, default=Path("runs/results"))
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of names, such as 'sines_*'")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, of one thread each")
    parser.add_argument("--seeds", type=int, default=5, help="run no more than this many seeds")
    arguments = parser.parse_args()
    chosen = [e for e in PLAN if any(fnmatch.fnmatch(e.name, pattern) for pattern in arguments.only)]
    with ProcessPoolExecutor(arguments.jobs, initializer=one_thread) as pool:
        list(pool.map(partial(fit, data=arguments.data, runs=arguments.runs, seeds=arguments.seeds), chosen))
    report.main([str(arguments.runs), "--format=markdown"])


if __name__ == "__main__":
    main()
