from typing import Any, cast

from torch import Tensor, nn

from fsreg.errors import InputError
from fsreg.inference.methods.variational import VariationalGP
from fsreg.nn.kernels import RBF
from fsreg.nn.tdgp.deformation import Deformation
from fsreg.nn.tdgp.geometry import Geometry, measure
from fsreg.nn.variational.base import LatentGP
from fsreg.nn.variational.collapsed import CollapsedGP
from fsreg.nn.variational.stochastic import StochasticGP


class TDGP(VariationalGP):
    """The Thin and Deep GP (de Souza et al., 2023): a GP on h = W(x) x, where the entries of W are GPs.

    On episodes, all tasks share W and each has its own GP on h.

    Args:
        backbone: Turns an input into the x above: any module. By default, the input itself.
        latent: Dimensions of h. By default as many as x has, up to 16, and on episodes at least 4.
        hidden_inducing: Inducing points of W. By default 25.
        bias: Whether W multiplies (x, 1). Without it, h is pinned to 0 at the inputs' mean.
        tasks: On episodes, how many tasks share the KL of W. Fewer keep W nearer its prior.
        stochastic: Whether to use the doubly stochastic bound, which suits minibatches, and not the closed form.
        depth: Layers, each a W of the h before it. Above 1, it implies `stochastic`.
        kernel: The kernel on h, in place of the squared exponential. It implies `stochastic`.
        draws: Draws of each h in a stochastic step.
        whiten: Whether q(W) is parametrised relative to its prior, which trains much faster.
        start_scale: W starts as this multiple of the inputs' principal directions.
        start_spread: The starting uncertainty of W.
    """

    def __init__(
        self,
        backbone: nn.Module | None = None,
        *,
        latent: int | None = None,
        hidden_inducing: int | None = None,
        bias: bool = True,
        tasks: int = 1000,
        stochastic: bool = False,
        depth: int = 1,
        kernel: nn.Module | None = None,
        draws: int = 2,
        whiten: bool = True,
        start_scale: float = 0.5,
        start_spread: float = 0.1,
        **kwargs: Any,
    ) -> None:
        deformation = Deformation(
            latent=latent,
            inducing=hidden_inducing,
            depth=depth,
            bias=bias,
            whiten=whiten,
            start_scale=start_scale,
            start_spread=start_spread,
        )
        regressor: LatentGP
        if stochastic or depth > 1 or kernel is not None:
            kernel = RBF() if kernel is None else kernel
            regressor = StochasticGP(deformation, kernel, draws=draws, unit_lengthscale=True, backbone=backbone)
        else:
            regressor = CollapsedGP(deformation, tasks=tasks, backbone=backbone)
        super().__init__(regressor, **kwargs)

    def idle_options(self) -> dict[str, str]:
        idle = {} if isinstance(self.regressor, StochasticGP) else {"draws": "the closed form draws nothing"}
        return idle | ({"tasks": "the data is a single task"} if self.regressor.training_points else {})

    @property
    def deformation(self) -> Deformation:
        self._require_built()
        return cast(Deformation, self.regressor.map)

    def relevance(self) -> Tensor:
        """Each latent dimension's prior variance over the largest, in falling order. Near 0, it is switched off."""
        variances = self.deformation.row_variances.detach().sort(descending=True).values
        return variances / variances[0]

    def geometry(self, x: Any) -> Geometry:
        """The latent points and the lengthscale field at `x`, `(points, features)`: an array, tensor or data frame."""
        self._require_built()
        self.eval()
        return self.measure(self.schema.encoder.encode(x).flatten(0, -1 - len(self.schema.shape)))

    def measure(self, x: Tensor) -> Geometry:
        """`geometry`, for inputs that are already encoded."""
        if len(self.schema.shape) > 1:
            raise InputError("the geometry is that of vector inputs, and this model takes images")
        scaling = self.standardizer
        return measure(self.regressor, self.deformation, scaling.inputs(x.to(self.device)), scaling.x_scale)
