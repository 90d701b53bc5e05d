"""The whole speed table: `python -m benchmarks.speed [--device cuda] [--data FOLDER] [--only SECTION ...]`."""

import argparse
import tempfile
from pathlib import Path

import torch

from benchmarks import inference, tdgp, training
from benchmarks.harness import Bench
from fsreg.evaluation.text import as_markdown
from tests.fake_data import write_fake_data

SECTIONS = {
    "training": training.throughput,
    "batched": training.against_batched,
    "quality": training.time_to_quality,
    "commands": training.whole_commands,
    "growth": training.growth,
    "tdgp": tdgp.steps,
    "evaluation": inference.evaluation,
    "prediction": inference.prediction,
    "loading": inference.loading,
    "start-up": inference.start_up,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--data", type=Path, help="holds pose/, qmul/ and so on; without it, generated stand-ins")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.device, arguments.data or Path(scratch, "data"), Path(scratch))
        if arguments.data is None:
            bench.data.mkdir()
            write_fake_data(bench.data)
        data = "real data" if arguments.data else "generated stand-ins for the data"
        print(f"torch {torch.__version__} on {bench.device}, {torch.get_num_threads()} threads, {data}")
        for section in arguments.only:
            torch.manual_seed(0)
            rows = [[section.capitalize(), "Baseline", "fsreg", "Ratio"], *SECTIONS[section](bench)]
            print("\n" + as_markdown(rows).replace("\\`", "`"), flush=True)


if __name__ == "__main__":
    main()
