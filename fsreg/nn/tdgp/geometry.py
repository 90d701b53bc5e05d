"""What a trained deformation says about the data, in the units of the user's inputs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fsreg.nn.tdgp.deformation import Deformation
from fsreg.nn.variational.base import NUMBERS_A_POINT, LatentGP
from fsreg.pieces import in_pieces


@dataclass
class Geometry:
    """The deformation at some points. Latent dimensions come in order of relevance.

    Attributes:
        latent_mean: Where each point lies in the latent space, `(points, latent)`.
        latent_variance: How uncertain that is, `(points, latent)`.
        weights: The mean of W without its bias column, `(points, latent, features)`. After a backbone, its columns
            belong to the backbone's features.
        jacobian: The derivative of `latent_mean` by the inputs, `(points, latent, features)`.
    """

    latent_mean: Tensor
    latent_variance: Tensor
    weights: Tensor
    jacobian: Tensor

    @property
    def inverse_lengthscales(self) -> Tensor:
        """The article's field WᵀW, `(points, features, features)`. It leaves out how W changes from place to place."""
        return self.weights.mT @ self.weights

    @property
    def lengthscales(self) -> Tensor:
        """The kernel's local lengthscales along its principal directions, shortest first: eig(JᵀJ)^(−½)."""
        return torch.linalg.svdvals(self.jacobian).reciprocal()


def measure(regressor: LatentGP, deformation: Deformation, x: Tensor, x_scale: Tensor) -> Geometry:
    """The geometry at standardised inputs `(points, features)`, which were multiplied by `x_scale`."""
    order = deformation.row_variances.argsort(descending=True)

    def measure_piece(piece: Tensor) -> tuple[Tensor, ...]:
        with torch.inference_mode(False), torch.enable_grad():
            inputs = piece.clone().requires_grad_()
            features = regressor.encode(inputs[None])[0]
            weights = deformation.weights(features)
            mean, variance = deformation.multiply(weights, features)
            # Points are independent, so one pass gives a latent dimension's derivatives at all of them.
            rows = [torch.autograd.grad(column.sum(), inputs, retain_graph=True)[0] for column in mean.T]
        unit = regressor.gain if regressor.has_backbone else x_scale
        parts = (mean, variance, weights.mean[..., : features.shape[-1]] * unit, torch.stack(rows, 1) * x_scale)
        return tuple(part.detach()[:, order] for part in parts)

    return Geometry(*in_pieces(measure_piece, x, numbers_each=NUMBERS_A_POINT))
