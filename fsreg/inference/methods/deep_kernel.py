from typing import Any, Literal

from torch import nn

from fsreg.errors import InputError
from fsreg.inference.model import TrainedModel
from fsreg.nn.adapters import Adapters, NeighborFeatures, SupportScaling, SupportSummary
from fsreg.nn.backbones import MLP
from fsreg.nn.circular import CircularGP
from fsreg.nn.deep_kernel import DeepKernelGP
from fsreg.nn.gp import GaussianProcess, Mean, Noise
from fsreg.nn.kernels import RBF
from fsreg.nn.members import Members
from fsreg.nn.objectives import Density, GridMass, RobustDensity, SquaredError
from fsreg.nn.warps import SplineWarp, Warp


class DKT(TrainedModel):
    """Deep Kernel Transfer (Patacchiola et al., 2020): an exact GP on features that all tasks share.

    Args:
        backbone: Turns an input into features: any module. By default an MLP; `torch.nn.Identity` keeps the input.
        kernel: On the features: one of `fsreg.nn.kernels`, or any GPyTorch kernel. By default, RBF.
        input_kernel: A second kernel, added to the first, on the raw inputs.
        mean: The prior mean: `linear` in the features, or `kernel`, a learned sum of kernel functions.
        noise: `learned` makes the noise level a function of the features.
        objective: The `marginal` likelihood of support and query together, or the query's `predictive` likelihood.
            With the query's `squared_error` the model is kernel ridge regression, and has no density.
        modulation: Let the sizes of the function and of the noise change with the features.
        robust: For real measurements. Leave out gross errors, follow each task's own noise, keep to the target's
            bounds, and train for the size of the errors as well as the likelihood.
        members: Models that train side by side, each without some of a table's tasks, and predict as one.
        drift: How fast uncertainty grows past the training inputs' range, as a multiple of the usual. 0 turns it off.
        support_scaling: Centre and scale each task's targets by its support. `relative` suits prices, whose
            spread grows with their level.
        summary_features: Extra features that depend on the whole labelled support, so that the kernel, noise and
            warp adapt to each task.
        summary_layers: Hidden layers of the network that makes them.
        neighbor_features: Extra features that describe the labels of nearby support points. They help with targets
            that jump, switch between states or wrap around.
        recalibrate: Widen the predictions if their 90% intervals hold less often than that on the validation tasks,
            as happens with few training tasks.
        discrete: For a count, a rating or another target on an even grid: learn each value's probability, and predict
            a density that is flat across each step.
    """

    regressor: DeepKernelGP | Members

    def __init__(
        self,
        backbone: nn.Module | None = None,
        kernel: nn.Module | None = None,
        *,
        input_kernel: nn.Module | None = None,
        mean: Mean = "constant",
        noise: Noise = "constant",
        objective: Literal["marginal", "predictive", "squared_error"] = "marginal",
        modulation: bool = False,
        robust: bool = False,
        members: int = 1,
        drift: float = 1.0,
        support_scaling: Literal["absolute", "relative"] | None = None,
        summary_features: int = 0,
        summary_layers: int = 1,
        neighbor_features: int = 0,
        recalibrate: bool = False,
        discrete: bool | None = False,
        **kwargs: Any,
    ) -> None:
        adapters = Adapters()
        if support_scaling:
            adapters["scaling"] = SupportScaling(relative=support_scaling == "relative")
        if summary_features:
            adapters["summary"] = SupportSummary(summary_features, layers=summary_layers)
        if neighbor_features:
            adapters["neighbors"] = NeighborFeatures(neighbor_features)
        if discrete and objective == "squared_error":
            raise InputError("`discrete` shapes a density, which the objective squared_error does not train")
        if members < 1:
            raise InputError("a model needs at least one member")
        density = GridMass() if discrete else RobustDensity() if robust else Density()
        score, kernel = SquaredError() if objective == "squared_error" else density, RBF() if kernel is None else kernel
        gp = GaussianProcess(kernel, input_kernel, mean, noise, modulation=modulation, robust=robust)
        backbone, marginal = MLP() if backbone is None else backbone, objective == "marginal"
        regressor = DeepKernelGP(backbone, gp, adapters, score, marginal=marginal, recalibrate=recalibrate)
        regressor.drift = drift
        super().__init__(regressor if members == 1 else Members(regressor, members), **kwargs)

    @property
    def _first(self) -> DeepKernelGP:
        return self.regressor.each()[0] if isinstance(self.regressor, Members) else self.regressor

    def idle_options(self) -> dict[str, str]:
        idle = {} if "summary" in self._first.adapters else {"summary_layers": "there are no summary_features"}
        has_density = not isinstance(self._first.objective, SquaredError)
        return idle | ({} if has_density else {"recalibrate": "the model has no density"})


class NGGP(DKT):
    """The Non-Gaussian GP (Sendera et al., 2021): DKT behind an invertible warp of the targets.

    Args:
        backbone: Turns an input into features: any module. By default an MLP; `torch.nn.Identity` keeps the input.
        kernel: On the features: one of `fsreg.nn.kernels`, or any GPyTorch kernel. By default, RBF.
        warp: `SplineWarp`, the default; `BoxCoxWarp`, for a skewed target; or the paper's `ODEWarp`.
    """

    def __init__(
        self,
        backbone: nn.Module | None = None,
        kernel: nn.Module | None = None,
        *,
        warp: Warp | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, kernel, **kwargs)
        self._first.warp = SplineWarp() if warp is None else warp


class CircularDKT(TrainedModel):
    """DKT for a target that is an angle, with a proper density on the circle.

    Args:
        backbone: Turns an input into features: any module. By default an MLP.
        kernel: On the features. By default, RBF.
        mean: The prior mean of the harmonics.
        noise: `learned` makes the noise level a function of the features.
        harmonics: The GP models the cosine and sine of the angle and of its multiples up to this one.
        components: Distributions in the predictive mixture.
        bins: Arcs in which the density is constant.
        centred: Whether the mean is the circular one, with quantiles within half a turn of it. Otherwise both are
            those of a number from 0 to the period.
    """

    def __init__(
        self,
        backbone: nn.Module | None = None,
        kernel: nn.Module | None = None,
        *,
        mean: Mean = "zero",
        noise: Noise = "constant",
        harmonics: int = 4,
        components: int = 2,
        bins: int = 180,
        centred: bool = False,
        **kwargs: Any,
    ) -> None:
        gp = GaussianProcess(RBF() if kernel is None else kernel, None, mean, noise)
        backbone = MLP() if backbone is None else backbone
        super().__init__(
            CircularGP(backbone, gp, harmonics=harmonics, components=components, bins=bins, centred=centred), **kwargs
        )
