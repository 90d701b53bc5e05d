"""The folder that a run owns, and the rules for reusing one."""

import json
import secrets
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from fsreg.errors import InputError
from fsreg.files import replace_text
from fsreg.lazy import public_path
from fsreg.runs.comparison import HARDWARE, differences, settings


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def new(cls, name: str) -> Self:
        return cls(Path("runs", name, f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"))

    def child(self, name: str) -> Self:
        return type(self)(self.path / name)

    @property
    def config(self) -> Path:
        return self.path / "config.yaml"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def best(self) -> Path:
        return self.checkpoints / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.checkpoints / "last.ckpt"

    @property
    def results(self) -> Path:
        return self.path / "results.json"

    def read_config(self) -> dict[str, Any]:
        config = _read(self.config, yaml.safe_load)
        if path := config.get("model", {}).get("class_path"):
            config["model"]["class_path"] = public_path(path)
        return config

    def read_results(self) -> dict[str, Any]:
        return _read(self.results, json.loads)

    def write_config(self, config: dict[str, Any]) -> None:
        replace_text(self.config, yaml.safe_dump(config, sort_keys=False))

    def write_results(self, results: dict[str, Any]) -> None:
        replace_text(self.results, json.dumps(results, indent=2) + "\n")

    def check_reusable(self, config: dict[str, Any]) -> None:
        """A folder may hold only the run that `config` describes, on any hardware."""
        if self.config.exists():
            if not self.results.exists() and not any(self.path.rglob("*.ckpt")):
                return  # it failed before it had anything to lose
            stored, wanted = (settings(one, ignoring=HARDWARE) for one in (self.read_config(), config))
            if changed := differences([stored, wanted]):
                key = changed[0]
                raise InputError(
                    f"{self.path} holds a run with {key} = {stored.get(key)}, not {wanted.get(key)}: "
                    "choose another --run_dir"
                )
        elif any(path.exists() for path in (self.checkpoints, self.results, self.path / "metrics.csv")):
            raise InputError(f"{self.path} holds another run's files: choose another --run_dir")


def _read(path: Path, parse: Any) -> dict[str, Any]:
    try:
        content = parse(path.read_text())
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} was not written by fsreg")
    return content
