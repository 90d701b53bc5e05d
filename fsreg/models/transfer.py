"""Starting from a trained model, whose inputs may have been fewer."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, Self

import torch
from torch import Tensor

from fsreg.errors import InputError
from fsreg.inference.checkpoint import read_checkpoint
from fsreg.inference.model import TrainedModel
from fsreg.inputs.schema import Schema
from fsreg.inputs.widening import known_features


@dataclass
class StartingModel:
    """What a new run takes from a checkpoint."""

    schema: Schema
    weights: dict[str, Tensor]
    config: dict[str, Any]

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        checkpoint = read_checkpoint(path)
        stored = checkpoint["fsreg"]
        return cls(Schema.from_dict(stored["schema"]), checkpoint["state_dict"], stored["config"])

    def give_weights(self, model: TrainedModel) -> None:
        """Put the weights into `model`, which has just been built.

        A new input gets zero where the model draws weights at random, and else the model's own starting value.
        """
        fresh, is_new = model.state_dict(), torch.ones(len(model.schema.x_mean), dtype=torch.bool)
        is_new[known_features(self.schema, model.schema)] = False
        # A GP's features end with the inputs if it has an `input_kernel`. Every other axis starts with them.
        ending: set[Any] = {module.width for module in model.modules() if getattr(module, "reads_inputs", False)}
        widened = {
            name: _widen(old, fresh[name], is_new, ending) for name, old in self.weights.items() if name in fresh
        }
        taken = {name: weight for name, weight in widened.items() if weight is not None}
        # Weights for the tasks that measured a molecule, say, have no use beside other tasks.
        # Only one of the two may be a model of forecasts, with a clock.
        others = sorted(name for name in {*fresh, *self.weights} - {*taken} if ".clock." not in name)
        if others and (self.schema.blocks == model.schema.blocks or len(others) > len(taken)):
            raise InputError(
                f"the starting model's weights do not fit this one at {others[0]}: use the config and the model "
                "settings that it was trained with"
            )
        model.load_state_dict(fresh | taken)


def _widen(old: Tensor, fresh: Tensor, is_new: Tensor, ending: set[int]) -> Tensor | None:
    """`old` in the shape of `fresh`, or None if the new inputs do not explain their difference."""
    if old.shape == fresh.shape:
        return old
    if old.dim() != fresh.dim():
        return None
    places = []
    for was, now in zip(old.shape, fresh.shape, strict=True):
        added = torch.zeros(now, dtype=torch.bool)
        if was != now and now >= len(is_new):
            if now in ending:
                added[-len(is_new) :] = is_new
            if now - was > added.sum():
                added[: len(is_new)] |= is_new
        if now - was != added.sum():
            return None
        places.append((~added).nonzero()[:, 0])
    is_random = fresh.unique().numel() > max(2, fresh.numel() / 2)
    wide = torch.zeros_like(fresh) if is_random else fresh.clone()
    wide[torch.meshgrid(*places, indexing="ij")] = old.to(wide)
    return wide
