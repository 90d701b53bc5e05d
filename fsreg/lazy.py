"""Public names, which are imported late and quickly."""

import gc
import re
import sys
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any


def import_quickly(name: str) -> ModuleType:
    """Import with the garbage collector paused, whose passes over torch's objects are a quarter of start-up."""
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.enable()
    return import_module(name)


def public_path(class_path: str) -> str:
    """A model of fsreg goes by its top-level name, wherever its class is defined."""
    return re.sub(r"^fsreg\.(models|inference\.methods)\.\w+\.(?!Model$)", "fsreg.", class_path)


def lazy_exports(package: str, exports: dict[str, str]) -> tuple[Callable[[str], Any], list[str]]:
    """A package's `__getattr__` and `__all__`, which import each of its modules when a name in it is first used.

    Args:
        exports: Each module's public names, with spaces between them.
    """
    homes = {name: module for module, names in exports.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_quickly(f"{package}.{homes[name]}"), name)

    return find, list(homes)
