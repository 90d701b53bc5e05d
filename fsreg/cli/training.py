"""`fit`, `validate` and `test`."""

from argparse import ArgumentParser

from lightning.pytorch.utilities import rank_zero_only

from fsreg.errors import InputError
from fsreg.evaluation.text import results_table
from fsreg.runs.commands import fit_command, score_command


def main(command: str, argv: list[str]) -> None:
    finder = ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--ckpt_path")
    checkpoint = finder.parse_known_args(argv)[0].ckpt_path
    if command == "fit" and not argv:
        raise InputError("name what to train, as in `fit --config sines_nggp`; `fsreg configs` lists the choices")
    if command == "fit" and checkpoint:
        raise InputError("fit takes no checkpoint: to resume a run, repeat its command with its --run_dir")
    if command != "fit" and not checkpoint and not any("help" in argument or argument == "-h" for argument in argv):
        raise InputError("name the checkpoint to score with --ckpt_path")
    results = fit_command(argv) if command == "fit" else score_command(command, checkpoint, argv)
    rank_zero_only(print)("\n\n".join(filter(None, [results_table(results), results.get("caution")])))
