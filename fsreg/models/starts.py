"""Starting weights that follow the seed, even those that were drawn before it was set."""

import copy
import logging

import torch
from torch import Tensor, nn

from fsreg.blueprint import instantiate
from fsreg.inference.model import TrainedModel
from fsreg.nn.backbones import Torchvision

log = logging.getLogger(__name__)

_DRAWS = 4096  # of each weight's starting values, whose range is then known to 0.3%


def start_afresh(model: TrainedModel, seed: int) -> None:
    """Seed torch, and draw again the weights that an unbuilt `model` already has.

    A model from a config is made anew. A module from Python may be pretrained, and is reset only if it is not.
    """
    torch.manual_seed(seed)
    if model.blueprint is not None:
        model.regressor = instantiate(model.blueprint).regressor
        return
    fetched = {part for module in model.modules() if isinstance(module, Torchvision) for part in module.modules()}
    layers = [module for module in model.modules() if module not in fetched and _can_reset(module)]
    with torch.random.fork_rng(devices=[]):
        untrained = all(map(_is_untrained, layers))
    if not untrained:
        log.info("The model's modules have weights of their own, and start from those whatever the seed.")
    for layer in layers if untrained else ():
        layer.reset_parameters()  # type: ignore[operator]


def _can_reset(module: nn.Module) -> bool:
    own = list(module.parameters(recurse=False))
    return hasattr(module, "reset_parameters") and bool(own) and not any(map(nn.parameter.is_lazy, own))


def _is_untrained(layer: nn.Module) -> bool:
    """Whether `reset_parameters` could have drawn the layer's weights."""
    given, fresh = layer.state_dict(), copy.deepcopy(layer)
    draws: dict[str, list[Tensor]] = {name: [] for name, value in given.items() if value.numel()}
    while short := [name for name in draws if len(draws[name]) * given[name].numel() < _DRAWS]:
        fresh.reset_parameters()  # type: ignore[operator]
        state = fresh.state_dict()
        for name in short:
            draws[name].append(state[name].flatten().clone())
    return all(_is_like(given[name].flatten().double(), torch.cat(drawn).double()) for name, drawn in draws.items())


def _is_like(values: Tensor, drawn: Tensor) -> bool:
    """Whether `values` keep to the range of `drawn`, and pass the Kolmogorov-Smirnov test at a level near 1e-8."""
    values, drawn = values.sort().values, drawn.sort().values
    slack = 0.003 * (drawn[-1] - drawn[0])
    below = [torch.searchsorted(sample, drawn, right=True) / len(sample) for sample in (values, drawn)]
    is_close = (below[0] - below[1]).abs().max() < 3 * (1 / len(values) + 1 / len(drawn)) ** 0.5
    return bool(is_close and drawn[0] - slack <= values[0] and values[-1] <= drawn[-1] + slack)
