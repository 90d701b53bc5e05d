"""Adam and Muon, with a learning rate for each kind of parameter, clipping, and a guard against bad steps."""

import math
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from fsreg.nn.features import Features
from fsreg.nn.warps import Warp

Schedule = Literal["cosine", "linear", "constant"]
Method = Literal["adam", "muon"]

_WARM_UP, _DECAY = 0.03, 0.8  # parts of a run
_NARROWEST_MATRIX = 8
_ADAMS_STEP = 0.2  # the usual size of an entry in it, to which Muon's steps are matched


def rate_factor(schedule: Schedule, progress: float) -> float:
    """The multiple of the learning rates at `progress` through a run, from 0 to 1."""
    if schedule == "constant":
        return 1.0
    warmed = min(1.0, 0.1 + 0.9 * progress / _WARM_UP)
    if schedule == "linear":
        return min(warmed, 0.01 + (1 - progress) / _DECAY)
    return warmed * (0.505 + 0.495 * math.cos(math.pi * progress))


def sort_parameters(regressor: nn.Module) -> dict[str, list[nn.Parameter]]:
    """The trainable parameters of the `warp`, of each `network`, and the rest, which are the `gp`'s."""
    kinds: dict[nn.Parameter, str] = {}
    for kind, classes in (("warp", Warp), ("network", (Features, nn.Linear, nn.Conv2d))):
        for module in regressor.modules():
            if isinstance(module, classes):
                kinds = dict.fromkeys(module.parameters(), kind) | kinds
    groups: dict[str, list[nn.Parameter]] = {}
    for parameter in regressor.parameters():
        if parameter.requires_grad:
            groups.setdefault(kinds.get(parameter, "gp"), []).append(parameter)
    return groups


def is_matrix(parameter: Tensor) -> bool:
    """Whether Muon suits it: the weights of a linear or 2D convolutional layer with several inputs and outputs."""
    return parameter.dim() in (2, 4) and min(len(parameter), parameter[0].numel()) >= _NARROWEST_MATRIX


def orthogonalized(matrices: Tensor) -> Tensor:
    """`matrices` with their singular values brought near 1, by the Newton-Schulz steps of `torch.optim.Muon`.

    That class takes no batches or convolutions, and works in bfloat16, which most CPUs only emulate.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445)
    return matrices


class GuardedAdam(torch.optim.AdamW):
    """Fused AdamW. Its kernel also clips, and skips a step whose gradient is not finite, with no wait for the device.

    Gradients are already averaged over ranks when `inspect` sees them, so all ranks skip the same steps.
    A group that is marked `muon` steps along its orthogonalised momentum.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        # Fused by group and not as a whole, so that the fp16 scaler unscales the gradients before `inspect`.
        super().__init__([group | {"fused": True} for group in groups], weight_decay=0.0)

    def inspect(self, max_norm: float | None) -> tuple[Tensor, Tensor]:
        """Prepare the coming step. Returns the gradient's norm, and whether the step will be skipped."""
        gradients = [p.grad for group in self.param_groups for p in group["params"] if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True).float()
        skip = ~norm.isfinite()
        self.found_inf = skip.float()
        self.grad_scale = (norm / max_norm).clamp(min=1) if max_norm else None
        return norm, skip

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """torch's own method searches for a GPU driver each time, which takes an eighth of a small step."""
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
                self._adam(group | {"lr": 0.0} if group.get("muon") else group, parameters)
                for kind in {(one.shape, one.dtype) for one in parameters if group.get("muon")}:
                    self._muon(group, [one for one in parameters if (one.shape, one.dtype) == kind])
        return loss

    def _muon(self, group: dict[str, Any], parameters: list[Any]) -> None:
        """Step `parameters` of one shape. Adam's kernel has clipped their gradients, and added them to the momentum."""
        momentum = torch.stack([self.state[parameter]["exp_avg"] for parameter in parameters])
        ahead = torch.stack([parameter.grad for parameter in parameters]).lerp(momentum, group["betas"][0]).flatten(2)
        changes = _ADAMS_STEP * math.sqrt(max(ahead.shape[1:])) * orthogonalized(ahead).reshape(momentum.shape)
        changes = changes.add(torch.stack(parameters), alpha=group["weight_decay"]).where(self.found_inf == 0, 0)
        for parameter, change in zip(parameters, changes, strict=True):
            parameter.sub_(change, alpha=group["lr"])

    def _adam(self, group: dict[str, Any], parameters: list[Any]) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=parameter.device)
                state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(parameter), torch.zeros_like(parameter)
        means, squares, steps = ([state[name] for state in states] for name in ("exp_avg", "exp_avg_sq", "step"))
        options = {name: group[name] for name in ("lr", "weight_decay", "eps", "amsgrad", "maximize", "fused")}
        options |= {"beta1": group["betas"][0], "beta2": group["betas"][1]}
        options |= {"grad_scale": self.grad_scale, "found_inf": self.found_inf}
        adamw(parameters, [parameter.grad for parameter in parameters], means, squares, [], steps, **options)
