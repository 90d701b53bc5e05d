"""The command line. Each command imports only what it needs, so `--help` and `report` start at once."""

import gc
import logging
import signal
import sys
from pathlib import Path

from fsreg.errors import FsregError
from fsreg.lazy import import_quickly

USAGE = """\
usage: fsreg COMMAND [options]

Few-shot regression with calibrated uncertainty.

  fit       --config NAME_OR_FILE [--data.path P] [--run_dir D]   train, then test the best checkpoint
  validate  --ckpt_path FILE                                      score a checkpoint on the validation tasks
  test      --ckpt_path FILE                                      score a checkpoint on the test tasks
  predict   --ckpt_path FILE --support S --query Q --output O     add predictions to a table
  suggest   --ckpt_path FILE --candidates C --goal max --output O choose what to measure next
  report    [FOLDER ...]                                          compare finished runs
  configs                                                         list the shipped configs

`fsreg COMMAND --help` lists a command's options."""


def run(argv: list[str]) -> None:
    """Carry out one command. A problem that users can fix is raised as an `FsregError`."""
    command, *arguments = argv or ["--help"]
    if command in ("fit", "validate", "test"):
        import_quickly("fsreg.cli.training").main(command, arguments)
    elif command in ("predict", "suggest"):
        import_quickly("fsreg.cli.tables").main(command, arguments)
    elif command == "report":
        import_quickly("fsreg.cli.report").main(arguments)
    elif command == "configs":
        print(*import_quickly("fsreg.runs.configs").shipped_names(), sep="\n")
    elif command in ("-h", "--help"):
        print(USAGE)
    else:
        raise FsregError(f"there is no command {command!r}\n\n{USAGE}")


def main() -> None:
    logger = logging.getLogger("fsreg")
    logger.setLevel(logging.INFO)
    logger.addHandler(logging.StreamHandler())
    logger.propagate = False
    sys.path.append(str(Path.cwd()))  # for users' classes. It comes last, so that no file there hides a library
    try:
        run(sys.argv[1:])
    except FsregError as error:
        print(f"fsreg: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:  # such as a full disk or a missing permission
        if error.filename is None:
            raise
        sys.exit(f"fsreg: {error.filename}: {error.strerror}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    gc.freeze()  # Python would otherwise walk all of torch's objects several times before it exits
