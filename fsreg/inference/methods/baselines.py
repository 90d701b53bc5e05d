"""The few-shot baselines. A plain GP, ALPaCA, R2-D2 and ADKL are settings of `DKT`: see `configs/baselines/`."""

from typing import Any

from torch import nn

from fsreg.inference.model import TrainedModel
from fsreg.nn.backbones import MLP
from fsreg.nn.baselines import GradientAdaptation, NeuralProcess, SupportAverage


class SupportMean(TrainedModel):
    """Predicts the mean of the support."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(SupportAverage(), **kwargs)


class MAML(TrainedModel):
    """Model-agnostic meta-learning (Finn et al., 2017), with second derivatives.

    Args:
        backbone: Features that all tasks share. Wrap it in `MetaRegularized` for MR-MAML. By default, none.
        head: The network that adapts to each task, before a last linear layer. By default an MLP.
        inner_steps: Gradient steps on the support.
        inner_lr: Their size.
    """

    def __init__(
        self,
        backbone: nn.Module | None = None,
        head: nn.Module | None = None,
        *,
        inner_steps: int = 1,
        inner_lr: float = 0.01,
        **kwargs: Any,
    ) -> None:
        head = MLP() if head is None else head
        super().__init__(GradientAdaptation(backbone, head, steps=inner_steps, rate=inner_lr), **kwargs)


class FeatureTransfer(MAML):
    """One network fitted to all tasks pooled, whose head is then fine-tuned on each support."""

    def __init__(self, backbone: nn.Module | None = None, head: nn.Module | None = None, **kwargs: Any) -> None:
        super().__init__(backbone, head, **kwargs)
        self.regressor.trains_on_query = False


class CNP(TrainedModel):
    """The conditional neural process (Garnelo et al., 2018).

    Args:
        backbone: Turns an input into features. Wrap it in `MetaRegularized` for MR-CNP. By default, none.
        width: Units in each layer of the encoder and decoder.
        bayesian: Whether all weights are Gaussian, and trained by Bayes-by-Backprop.
    """

    def __init__(
        self, backbone: nn.Module | None = None, *, width: int = 128, bayesian: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(NeuralProcess(backbone, width=width, bayesian=bayesian), **kwargs)
