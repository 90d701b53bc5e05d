"""Modules as plain data, `{"class_path": ..., "init_args": ...}`, so that a checkpoint needs no pickled objects."""

import inspect
import warnings
from pkgutil import resolve_name
from typing import Any, Self

import torch
from torch import Tensor, nn

from fsreg.errors import InputError
from fsreg.lazy import public_path


class Recorded:
    """Remembers the arguments that it was made with."""

    arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        instance.__dict__["arguments"] = (args, kwargs)
        return instance

    def idle_options(self) -> dict[str, str]:
        """The options that do nothing as it is set up, each with the reason."""
        return {}


def defaults(cls: type) -> dict[str, Any]:
    """The options that a class and its bases take, with their defaults."""
    signatures = [inspect.signature(vars(base)["__init__"]) for base in cls.__mro__[-2::-1] if "__init__" in vars(base)]
    parameters = [parameter for signature in signatures for parameter in signature.parameters.values()]
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def given_arguments(part: Recorded) -> dict[str, Any]:
    """The arguments that `part` was made with, by name."""
    args, kwargs = part.arguments
    return dict(zip(list(inspect.signature(type(part).__init__).parameters)[1:], args, strict=False)) | kwargs


def describe(value: Any) -> Any:
    """The blueprint of a module that was made in Python, or of any of its arguments."""
    if isinstance(value, Tensor):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    if not isinstance(value, nn.Module):
        return value
    blueprint: dict[str, Any] = {"class_path": public_path(f"{type(value).__module__}.{type(value).__qualname__}")}
    if isinstance(value, Recorded):
        return blueprint | {"init_args": _describe_each(given_arguments(value))}
    if type(value) is nn.Sequential:
        blueprint |= {"args": describe(list(value))}
    elif members := getattr(value, "kernels", None):  # GPyTorch's sums and products
        blueprint |= {"args": describe(list(members))}
    else:
        blueprint |= {"init_args": _describe_each(_arguments_from_attributes(value))}
    if _rebuilds(blueprint, value):
        return blueprint
    warnings.warn(f"a checkpoint cannot rebuild this {type(value).__name__}: {_REMEDY}", stacklevel=2)
    return {"class_path": blueprint["class_path"], "unknown_args": True}


def instantiate(blueprint: Any) -> Any:
    """Make what `blueprint` describes. Only subclasses of `nn.Module` are ever called."""
    if isinstance(blueprint, list):
        return [instantiate(item) for item in blueprint]
    if not (isinstance(blueprint, dict) and "class_path" in blueprint):
        return blueprint
    path = blueprint["class_path"]
    if blueprint.get("unknown_args"):
        raise InputError(f"the checkpoint does not hold the arguments of its {path}: {_REMEDY}")
    module_class = find_class(path)
    kwargs = blueprint.get("init_args", {}) | blueprint.get("dict_kwargs", {})
    return module_class(*instantiate(blueprint.get("args", [])), **{k: instantiate(v) for k, v in kwargs.items()})


def find_class(path: str, kinds: tuple[type, ...] = (nn.Module,)) -> type:
    """The class that a checkpoint names, if it is of one of these kinds."""
    try:
        found = None if ".__main__" in path else resolve_name(path)  # importing a package's __main__ runs it
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"the checkpoint needs {path}, which cannot be imported: {_REMEDY}") from error
    if not (isinstance(found, type) and issubclass(found, kinds)):
        raise InputError(f"the checkpoint names {path}, which is not a torch.nn.Module")
    return found


_REMEDY = "pass a new instance when loading, as in fsreg.load(path, backbone=MyNet(...))"
_PLAIN = (bool, int, float, str, type(None))


def _describe_each(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: describe(value) for name, value in arguments.items()}


def _arguments_from_attributes(module: nn.Module) -> dict[str, Any]:
    """Modules of torch and GPyTorch, and most of users', keep each argument under its own name."""
    arguments = {}
    for module_class in type(module).__mro__[: type(module).__mro__.index(nn.Module)]:
        parameters = inspect.signature(module_class.__init__).parameters  # type: ignore[misc]
        for name, parameter in parameters.items():
            if hasattr(module, name):
                value = getattr(module, name)
                is_switch = isinstance(parameter.default, bool) and not isinstance(value, bool)  # such as `bias`
                arguments[name] = value is not None if is_switch else value
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    kept = (*_PLAIN, list, tuple, Tensor, nn.Module)
    return {name: value for name, value in arguments.items() if isinstance(value, kept) and value != torch.Size()}


def _rebuilds(blueprint: dict[str, Any], module: nn.Module) -> bool:
    try:
        with torch.random.fork_rng(devices=[]):
            return _structure(instantiate(blueprint)) == _structure(module)
    except Exception:  # a user's constructor may raise anything when its arguments were guessed
        return False


def _structure(module: nn.Module) -> list[Any]:
    def settings(part: nn.Module) -> dict[str, Any]:
        return {k: v for k, v in vars(part).items() if isinstance(v, _PLAIN) and k != "training" and k[0] != "_"}

    parts = [(name, type(part), settings(part)) for name, part in module.named_modules()]
    return [parts, {name: getattr(value, "shape", None) for name, value in module.state_dict().items()}]
