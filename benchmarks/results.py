"""Rerun every result, resuming where it stopped, and print the table: `python -m benchmarks.results --data FOLDER`."""

import argparse
import contextlib
import fnmatch
import io
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fsreg.cli import report, run
from fsreg.errors import InputError, TrainingError

QUICK, SLOW, TARGET = 3, 1, 2  # seeds for a run of under two minutes, for a longer one, and for one with a target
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

    def arguments(self, data: Path | None) -> list[str]:
        folder = self.folder or self.name.removeprefix("paper/").split("_")[0]
        path = [f"--data.path={data / folder}"] if data and (data / folder).exists() and folder != "gebco" else []
        return [
            *(f"--config={config}" for config in self.configs or [self.name]),
            *self.flags,
            *path,
            f"--name={self.name}",
        ]


def image_baselines(data: str) -> list[Experiment]:
    """On our recipe's images and augmentation. Only the kernel methods get `turn`: with it, the rest stay at chance."""
    plain = {name: (f"baselines/{name}", "baselines/convolutional") for name in BASELINES[1:-1]}
    plain |= {name: (f"baselines/{name}",) for name in ("gp", "support_mean")}
    regularized = {f"mr_{name}": (f"baselines/{name}", "baselines/meta_regularized") for name in ("maml", "cnp")}
    unturned = ("maml", "cnp", "mr_maml", "mr_cnp", "feature_transfer_1", "feature_transfer_100")
    flags = dict.fromkeys(unturned, ("--data.augmentation.turn=0",))
    return [
        Experiment(f"{data}_{name}", SLOW, (f"data/{data}_augmented", *parts), flags.get(name, ()))
        for name, parts in (plain | regularized).items()
    ]


def on_table(config: str, table: str, seeds: int, folder: str) -> Experiment:
    return Experiment(config.replace("uci", table), seeds, (config,), (f"--data.table={table}",), folder)


SMALL = ("sines", "mixed_sines", "bimodal_sines", "power", "nasdaq", "eeg")
PLAN = [
    *(Experiment(f"{data}_{model}", QUICK) for data in SMALL for model in ("dkt", "nggp")),
    *(Experiment(f"{data}_dkt", SLOW) for data in ("pose", "qmul", "qmul_narrow")),
    *(Experiment(name, TARGET) for name in ("pose_nggp", "pose_circular", "qmul_nggp", "qmul_narrow_nggp")),
    Experiment("pose_nggp_bf16", SLOW, ("pose_nggp",), ("--trainer.precision=bf16-mixed",)),
    *(on_table(f"uci_{model}", table, QUICK, table) for table in ("abalone", "ailerons") for model in ("dkt", "nggp")),
    *(Experiment(f"paper/{data}_nggp", QUICK) for data in ("nasdaq", "eeg")),
    *(Experiment(f"paper/{data}_nggp", SLOW) for data in (*SMALL[:4], "qmul", "qmul_narrow", "pose")),
    *(on_table("paper/uci_nggp", table, SLOW, table) for table in ("abalone", "ailerons")),
    Experiment("paper/sines_dkt", SLOW),
    *(Experiment(f"sines_{name}", QUICK, ("data/sines", f"baselines/{name}")) for name in BASELINES),
    Experiment("sines_tdgp", QUICK),
    Experiment("synthetic_tdgp", 5),
    Experiment("gebco_tdgp", TARGET),
    Experiment("gebco_tdgp_unwarped", SLOW, ("gebco_tdgp",), ("--model.warp=null",)),
    *(Experiment(f"gebco_{model}", SLOW) for model in ("sgp", "dkl", "dgp", "dnsgp", "dkt", "nggp")),
    *(Experiment(f"gebco_tiles_{model}", SLOW) for model in ("dkt", "nggp", "tdgp")),
    *(Experiment(f"paper/{data}_tdgp", SLOW) for data in ("synthetic", "gebco")),
    *(on_table("uci_tdgp", table, SLOW, "uci") for table in ("housing", "concrete", "energy", "wine")),
    *image_baselines("pose"),
    *image_baselines("qmul"),
]


def fit(task: tuple[Experiment, int], *, data: Path | None, runs: Path) -> None:
    experiment, seed = task
    folder = runs / experiment.name / f"seed{seed}"
    if (folder / "results.json").exists():
        return
    quiet = ["--trainer.logger=false", "--trainer.enable_progress_bar=false"]
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            run(["fit", *experiment.arguments(data), *quiet, f"--seed_everything={seed}", f"--run_dir={folder}"])
        print(f"finished {folder}", file=sys.stderr)
    except (InputError, TrainingError) as error:
        print(f"failed {folder}: {error}", file=sys.stderr)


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
    tasks = sorted(
        ((e, seed) for e in chosen for seed in range(min(e.seeds, arguments.seeds))), key=lambda task: task[1]
    )
    with ProcessPoolExecutor(arguments.jobs, initializer=one_thread) as pool:
        list(pool.map(partial(fit, data=arguments.data, runs=arguments.runs), tasks))
    report.main([str(arguments.runs), "--format=markdown"])


if __name__ == "__main__":
    main()
