"""`report`: one table from many run folders."""

import argparse
from pathlib import Path

from fsreg.evaluation.text import METRICS
from fsreg.runs.report import report


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("fsreg report", description="Mean ± standard error over seeds, from run folders.")
    parser.add_argument("folders", nargs="*", type=Path, default=[Path("runs")], help="searched for finished runs")
    parser.add_argument("--format", choices=["terminal", "markdown", "csv"], default="terminal")
    parser.add_argument("--metrics", nargs="+", choices=METRICS, help="by default, all that the runs have")
    arguments = parser.parse_args(argv)
    print(report(arguments.folders, arguments.format, arguments.metrics))
