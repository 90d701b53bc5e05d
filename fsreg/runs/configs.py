"""Finding configs by name, and the files that they extend."""

import difflib
import logging
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from fsreg.errors import InputError
from fsreg.runs.literal import hide_in_config, hide_in_flags

log = logging.getLogger(__name__)

SHIPPED = (Path(__file__).parents[1] / "configs").resolve()
_MOST_FILES, _MOST_VALUES = 100, 100_000


def shipped_names() -> list[str]:
    return sorted(config_name(path) for path in SHIPPED.rglob("*.yaml"))


def config_name(path: Path) -> str:
    path = path.resolve()
    return path.relative_to(SHIPPED).with_suffix("").as_posix() if path.is_relative_to(SHIPPED) else path.stem


def find_config(reference: str, beside: Path = Path()) -> Path:
    """A file, or else a shipped config, with or without `configs/` and `.yaml`."""
    name = reference.removeprefix("configs/").removesuffix(".yaml")
    for candidate in (beside / reference, SHIPPED / f"{name}.yaml"):
        if candidate.is_file():
            return candidate
    close = difflib.get_close_matches(name, shipped_names(), n=1)
    advice = f"did you mean {close[0]}?" if close else "`fsreg configs` lists them"
    raise InputError(f"{reference} is neither a file nor a shipped config: {advice}")


def with_parents(path: Path, *, angles: bool = False) -> list[tuple[Path, dict[str, Any]]]:
    """The files that `path` names under `extends`, recursively, and then itself, each with its content.

    With `angles`, a file gives way to the one that it names under `for_angles`.
    """
    visits = count(1)

    def visit(file: Path, children: tuple[Path, ...]) -> Iterator[tuple[Path, dict[str, Any]]]:
        if file.resolve() in children:
            raise InputError(f"{file} extends itself")
        if next(visits) > _MOST_FILES:
            raise InputError(f"{path} extends more than {_MOST_FILES} files, counting each as often as it is named")
        content = _read(file)
        if angles and (other := content.get("for_angles")):
            log.info("The target is an angle, so %s takes the place of %s.", other, config_name(file))
            yield from visit(find_config(str(other), file.parent), (*children, file.resolve()))
            return
        parents = content.get("extends") or []
        for parent in parents if isinstance(parents, list) else [parents]:
            yield from visit(find_config(str(parent), file.parent), (*children, file.resolve()))
        yield file, content

    return list(visit(path, ()))


def _read(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings")
    values = [content]
    for value in values:  # aliases let a few lines stand for billions of values
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        if len(values) > _MOST_VALUES:
            raise InputError(f"{path} holds more than {_MOST_VALUES:,} values")
    return content


def expand_configs(argv: list[str], *, angles: bool = False) -> tuple[list[str], list[str]]:
    """`argv` for the parser, with every config spelled out and placed first, and the names of those given."""
    configs, names, flags, arguments = [], [], [], iter(hide_in_flags(argv))
    for argument in arguments:
        option, equals, value = argument.partition("=")
        if option in ("-c", "--config"):
            path = find_config(value if equals else next(arguments, ""))
            for file, content in with_parents(path, angles=angles):
                hidden = hide_in_config(content)
                configs.append(f"--config={file if hidden == content else yaml.safe_dump(hidden, sort_keys=False)}")
            names.append(config_name(file))
        else:
            flags.append(argument)
    return configs + flags, names
