"""Finding configs by name, and the files that they extend."""

import difflib
from collections.abc import Iterator
from pathlib import Path

import yaml

from fsreg.errors import InputError

SHIPPED = (Path(__file__).parents[1] / "configs").resolve()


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


def with_parents(path: Path, children: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files that `path` names under `extends`, recursively, and then itself."""
    if path.resolve() in children:
        raise InputError(f"{path} extends itself")
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings")
    parents = content.get("extends") or []
    for parent in parents if isinstance(parents, list) else [parents]:
        yield from with_parents(find_config(str(parent), path.parent), (*children, path.resolve()))
    yield path


def expand_configs(argv: list[str]) -> tuple[list[str], list[str]]:
    """`argv` with every config spelled out and placed before the flags, and the names of those given."""
    files: list[Path] = []
    names, flags, arguments = [], [], iter(argv)
    for argument in arguments:
        option, equals, value = argument.partition("=")
        if option in ("-c", "--config"):
            path = find_config(value if equals else next(arguments, ""))
            files += with_parents(path)
            names.append(config_name(path))
        else:
            flags.append(argument)
    return [f"--config={file}" for file in files] + flags, names
