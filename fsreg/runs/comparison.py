"""Whether two runs have the same settings."""

from pkgutil import resolve_name
from typing import Any

_BOOKKEEPING = (
    "name",
    "run_dir",
    "wandb",
    "trainer.logger",
    "trainer.enable_progress_bar",
    "data.path",
    "data.download",
)
HARDWARE = ("trainer.accelerator", "trainer.devices", "trainer.num_nodes", "trainer.strategy")


def settings(config: dict[str, Any], *, ignoring: tuple[str, ...] = ()) -> dict[str, Any]:
    """The settings that decide a run's result, by their names on the command line. A fingerprint stands for a path."""

    def flatten(value: Any, key: str) -> dict[str, Any]:
        if key in (*_BOOKKEEPING, *ignoring):
            return {}
        if isinstance(value, dict):
            keys = {name: key if name == "init_args" else f"{key}.{name}".lstrip(".") for name in value}
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            keys = {position: f"{key}.{position}" for position in range(len(value))}
        else:
            return {key: value}
        return {flat: leaf for name, inner in keys.items() for flat, leaf in flatten(value[name], inner).items()}

    return flatten(config, "")


def differences(runs: list[dict[str, Any]]) -> list[str]:
    """The names of the `settings` on which the runs disagree. A run from before an option existed has its default."""

    def differs(name: str) -> bool:
        if all(run.get(name) == runs[0].get(name) for run in runs):
            return False
        holder = next(run for run in runs if name in run)
        values = [run[name] if name in run else _default(run, name, holder[name]) for run in runs]
        return any(value != values[0] for value in values)

    return list(filter(differs, dict.fromkeys(name for run in runs for name in run)))


def _default(run: dict[str, Any], name: str, if_no_option: Any) -> Any:
    """The default of an option in the class that `run` names for it."""
    from fsreg.blueprint import defaults  # it imports torch, which a report of like runs never needs

    owner, _, option = name.rpartition(".")
    class_path = run.get(f"{owner}.class_path") or f"fsreg.datamodules.{run.get(f'{owner}.class')}"
    try:
        default = defaults(resolve_name(class_path)).get(option, if_no_option if f"{owner}.class" in run else None)
    except (ImportError, AttributeError, ValueError):
        return None
    return list(default) if isinstance(default, tuple) else default
