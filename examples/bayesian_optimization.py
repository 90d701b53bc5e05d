"""Bayesian optimisation of new functions from a family, by a meta-trained model and by a GP from scratch.

pip install "fsreg[botorch]"
python examples/bayesian_optimization.py
"""

from collections.abc import Callable
from tempfile import TemporaryDirectory

import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.model import Model
from botorch.optim import optimize_acqf
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

import fsreg
from fsreg.botorch import Surrogate
from fsreg.datamodules import Arrays
from fsreg.nn.backbones import MLP

BOUNDS = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
Function = Callable[[Tensor], Tensor]


def new_function() -> Function:
    """A hill with ripples on the unit square. Its summit, of height 0, and its steepness differ each time."""
    summit, steepness = 0.15 + 0.7 * torch.rand(2), 4 + 4 * torch.rand(2)

    def height(x: Tensor) -> Tensor:
        offset = x - summit
        return -(steepness * offset**2 + 0.15 * (1 - torch.cos(12 * offset))).sum(-1)

    return height


def meta_train(steps: int) -> fsreg.DKT:
    """Learn the family from 40 random evaluations of each of 500 earlier functions."""
    x = torch.rand(500, 40, 2, dtype=torch.float64)
    y = torch.stack([new_function()(points) for points in x])
    backbone = MLP(widths=(64, 64), features=16, activation="tanh")
    model = fsreg.DKT(backbone, mean="linear", objective="predictive", lr=0.01)
    with TemporaryDirectory() as folder:
        fsreg.fit(model, Arrays(x, y, support=20), max_steps=steps, run_dir=folder, logger=False)
    return model


def from_scratch(x: Tensor, y: Tensor) -> Model:
    gp = SingleTaskGP(x, y[:, None])
    fit_gpytorch_mll(ExactMarginalLogLikelihood(gp.likelihood, gp))
    return gp


def optimize(function: Function, surrogate: Callable[[Tensor, Tensor], Model], x: Tensor, evaluations: int) -> Tensor:
    """The regret after each evaluation: how far the best value so far is below the summit."""
    while len(x) < evaluations:
        y = function(x)
        acquisition = LogExpectedImprovement(surrogate(x, y), best_f=y.max())
        candidate, _ = optimize_acqf(acquisition, BOUNDS, q=1, num_restarts=4, raw_samples=256)
        x = torch.cat([x, candidate])
    return -function(x).cummax(0).values


def main(*, steps: int = 1500, functions: int = 20, evaluations: int = 8) -> dict[str, Tensor]:
    torch.manual_seed(0)
    model = meta_train(steps)
    surrogates = {"meta-trained DKT": lambda x, y: Surrogate(model, x, y), "GP from scratch": from_scratch}
    problems = [(new_function(), torch.rand(2, 2, dtype=torch.float64)) for _ in range(functions)]
    print(f"Mean regret on {functions} new functions after 1 to {evaluations} evaluations, the first 2 at random")
    regrets = {}
    for name, surrogate in surrogates.items():
        regret = regrets[name] = torch.stack([optimize(f, surrogate, start, evaluations) for f, start in problems])
        print(f"{name:17}", *(f"{r:.3f}" for r in regret.mean(0)), f"± {regret[:, -1].std() / functions**0.5:.3f}")
    return regrets


if __name__ == "__main__":
    main()
